"""Decides which notes share a voice: a track token, a program, and a pedal and bend."""

from collections import defaultdict
from collections.abc import Sequence

from batchwright.errors import Rejected
from batchwright.kinds.midi.tokens.controls import Player
from batchwright.kinds.midi.tokens.keys import MAX_VOICES
from batchwright.kinds.midi.tokens.vocabulary import MAX_COPIES, Vocabulary
from batchwright.spelling import folded

Voice = tuple[int, int, int]


def players_of(
    instruments: Sequence[Sequence[int]], names: Sequence[str], vocabulary: Vocabulary
) -> list[Player]:
    """For each instrument, which is a track, a channel and a program.

    Each channel of a track counts as a track. One whose name has a token takes that token, and the
    others take the free numbers in order. If those run out, the rest share the last.
    """
    if not vocabulary.tracks:
        return [Player(-1, program, channel) for _, channel, program in instruments]
    known, last = vocabulary.track_places, len(vocabulary.track_labels) - 1
    places = {
        (track, channel): known.get(folded(names[track]), -1) for track, channel, _ in instruments
    }
    taken, free = set(places.values()), len(vocabulary.track_names)
    for part in sorted(places):
        if places[part] < 0:
            while free in taken:
                free += 1
            places[part], free = min(free, last), free + 1
    return [
        Player(places[track, channel], program, channel) for track, channel, program in instruments
    ]


def voices_of(
    players: Sequence[Player], curves: Sequence[Sequence[int]], pedals_apart: bool
) -> tuple[list[Voice], int]:
    """Each player's voice, and the number of players that must share another's pedal or bend.

    `curves` holds a hash of each player's pedal and one of its bends. Players of one track and
    program that bend differently become copies of it, the unbent one first.
    """
    groups = defaultdict(list)
    for place, player in enumerate(players):
        groups[player[:2]].append(place)
    voices: list[Voice] = [(player.track, player.program, 0) for player in players]
    sharing = 0
    for places in groups.values():
        telling = [(curves[place][0] * pedals_apart, curves[place][1]) for place in places]
        copies = {curve: n for n, curve in enumerate(sorted(dict.fromkeys(telling), key=any))}
        heard = defaultdict(set)
        for place, curve in zip(places, telling, strict=True):
            voices[place] = (*voices[place][:2], min(copies[curve], MAX_COPIES - 1))
            heard[voices[place]].add(tuple(curves[place]))
        sharing += sum(len(heard[voices[place]]) > 1 for place in places)
    return voices, sharing


def check_count(voices: int) -> None:
    if voices > MAX_VOICES:
        raise Rejected(
            "too_many_events",
            f"It has {voices:,} instruments, counting each program of each channel, and the "
            f"tokens can keep {MAX_VOICES:,} apart. Split or remove it.",
        )
