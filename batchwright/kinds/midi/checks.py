"""The finding codes of MIDI data, and the constraints on pieces and batches."""

from batchwright.findings import Code, Constraint
from batchwright.kinds.midi.scores.defects import DEFECTS
from batchwright.kinds.midi.tokens.vocabulary import Vocabulary

_OUR_FAULT = "Run `batchwright clean` and build again; if it recurs, report it with the file."


DRIFT_SECONDS, SILENCE_SECONDS = 1, 30

CODES = (
    Code(
        "unreadable", "reject", "It is not a MIDI file, or is damaged beyond recovery.", final=True
    ),
    Code("no_notes", "reject", "The piece has no notes.", final=True),
    Code(
        "too_large",
        "reject",
        "It has, or claims to have, more bytes than `limits.file_bytes`.",
        final=True,
    ),
    Code("too_many_events", "reject", "It has over `limits.events` events.", final=True),
    Code("too_long", "reject", "It lasts over `limits.bars` bars.", final=True),
    Code("too_many_tokens", "reject", "It has over `limits.tokens` base tokens."),
    Code("bad_archive", "reject", "An archive is damaged, or lies inside two others.", final=True),
    Code(
        "archive_too_large",
        "reject",
        "An archive unpacks to over `limits.archive_ratio` times its size.",
        final=True,
    ),
    Code("token_out_of_range", "reject", "A token is outside the vocabulary.", final=True),
    Code("pad_in_tokens", "reject", "The pad id is among the tokens.", final=True),
    Code("unbalanced_bars", "reject", "Bar starts and ends differ in number.", final=True),
    Code("unbalanced_phrases", "reject", "Phrase starts and ends differ in number.", final=True),
    Code("notes_lost", "reject", "The tokens do not hold every note.", final=True),
    Code(
        "no_kept_tracks",
        "reject",
        "`tracks.keep` and `tracks.drop` leave no note. It is not counted toward `max_rejected`.",
        final=True,
        counted=False,
    ),
    Code("no_given_track", "reject", "No track of `tracks.given` has a note."),
    Code("only_given_tracks", "reject", "Only tracks of `tracks.given` have notes.", final=True),
    Code("tempo_drift", "warn", f"Rounding the tempo moves notes by over {DRIFT_SECONDS} second."),
    Code("long_silence", "warn", f"No note sounds for over {SILENCE_SECONDS} seconds."),
    Code("shared_controls", "warn", "Channels with different pedals or bends are joined."),
    Code("wide_bends", "warn", "Bends reach beyond `tokens.bend_range`."),
    *(Code(name, "warn", meaning) for name, (meaning, _) in DEFECTS.items()),
)


HAS_NOTES = Constraint(
    "no_notes", "notes", "It has {notes} notes, so nothing to train on. Remove it.", min=1
)


KEEPS_THE_SOUND = (
    Constraint(
        "tempo_drift",
        "drift_seconds",
        "Its tempo is rounded to a token, so notes come back up to {drift_seconds:.1f} seconds "
        "early or late. If it is a recorded performance, set tokens.time to seconds.",
        max=DRIFT_SECONDS,
    ),
    Constraint(
        "shared_controls",
        "shared_controls",
        "{shared_controls} of its channels have one program but different pedals or bends, which "
        "the tokens join. Set tokens.tracks to true to keep them apart.",
        max=0,
    ),
    Constraint(
        "wide_bends",
        "clamped_bends",
        "Its bends reach beyond the tokens' range, which cut {clamped_bends} of them short. Raise "
        "tokens.bend_range, which is in semitones.",
        max=0,
    ),
)
"""What encoding any piece warns of, with or without a workspace."""

_NO_LONG_SILENCE = Constraint(
    "long_silence",
    "longest_gap",
    "No note sounds for {longest_gap:,.0f} seconds, so it may be several pieces or hold a stray "
    "note. Split or trim it, or leave it out with exclude.where on longest_gap.",
    max=SILENCE_SECONDS,
)
_HAS_BOTH_SIDES = (
    Constraint(
        "only_given_tracks",
        "trained_notes",
        "All its notes are on tracks of tracks.given, so there is nothing to learn. Remove it.",
        min=1,
    ),
    Constraint(
        "no_given_track",
        "given_notes",
        "No track of tracks.given has a note; its tracks are {track_list}. Add the name that it "
        "uses, or set validate.severity.no_given_track to warn to train with nothing given.",
        min=1,
    ),
)


def piece_constraints(
    vocabulary: Vocabulary, max_tokens: int, has_given: bool = False
) -> list[Constraint]:
    too_many = "It has {tokens} base tokens, over {max}. Split it, or raise limits.tokens."

    def ours(
        code: str, column: str, what: str, most: int | None = None, equals: str | None = None
    ) -> Constraint:
        message = f"Its tokens hold {what}. {_OUR_FAULT}"
        return Constraint(code, column, message, max=most, equals=equals)

    return [
        HAS_NOTES,
        Constraint("too_many_tokens", "tokens", too_many, max=max_tokens),
        ours("token_out_of_range", "max_id", "the id {max_id}", vocabulary.layout.extra - 1),
        ours("pad_in_tokens", "pad_tokens", "{pad_tokens} pad ids", 0),
        ours("unbalanced_bars", "bars", "{bars} bars with {bar_ends} ends", equals="bar_ends"),
        ours(
            "unbalanced_phrases",
            "phrases",
            "{phrases} phrases with {phrase_ends} ends",
            equals="phrase_ends",
        ),
        ours("notes_lost", "pitch_tokens", "{pitch_tokens} of {notes} notes", equals="notes"),
        *(_HAS_BOTH_SIDES if has_given else ()),
        *KEEPS_THE_SOUND,
        _NO_LONG_SILENCE,
    ]


def batch_constraints(vocab_size: int, max_length: int) -> list[Constraint]:
    return [
        Constraint("too_many_tokens", "longest", "A window has {longest} tokens.", max=max_length),
        Constraint("token_out_of_range", "max_id", "It has the id {max_id}.", max=vocab_size - 1),
        Constraint("token_out_of_range", "min_id", "It has the id {min_id}.", min=0),
        Constraint("pad_in_tokens", "pad_tokens", "It attends to {pad_tokens} pad ids.", max=0),
        Constraint("no_notes", "fewest_trained", "A window has no trained token.", min=1),
        Constraint("unbalanced_bars", "open_bars", "{open_bars} bar marks lack a partner.", max=0),
        Constraint(
            "unbalanced_phrases", "open_phrases", "{open_phrases} phrase marks lack one.", max=0
        ),
    ]
