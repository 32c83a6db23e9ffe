"""The one matcher of the names in a user's table or list to the ids of samples."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

_MOST_FOLDERS_ABOVE = 32


def spelling(value: object) -> str:
    """An id, the same whichever system or program wrote it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value)
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/").removeprefix("./"))


class IdMatcher:
    """A name is a sample's id, or that id without its folder or extension if no other shares it."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = [spelling(name) for name in ids]
        self._exact = {name: place for place, name in enumerate(self.ids)}

    def place(self, name: object, folder: str = "") -> int | None:
        """The sample's place among the ids. A path is first tried from the table's own `folder`."""
        if not (plain := spelling(name)):
            return None
        beside = [posixpath.normpath(f"{spelling(folder)}/{plain}")] if folder else []
        for form in (*beside, plain, posixpath.normpath(plain)):
            if (place := self._exact.get(form)) is not None:
                return place
            if (place := self._shortened.get(form)) is not None:
                return place
        return None

    def places(self, names: Sequence[object], folder: str = "") -> list[int | None]:
        """The `place` of each name or, if none has one, of each path that starts higher up."""
        found = [self.place(name, folder) for name in names]
        return found if any(place is not None for place in found) else self.places_below(names)

    def places_below(self, paths: Sequence[object]) -> list[int | None]:
        """For paths that start above the source: from the one folder under which most name one."""
        under: dict[str, dict[int, int]] = defaultdict(dict)
        for row, path in enumerate(paths):
            parts = posixpath.normpath(spelling(path)).split("/")
            for depth in range(1, min(len(parts), _MOST_FOLDERS_ABOVE)):
                if (place := self._exact.get("/".join(parts[depth:]))) is not None:
                    under["/".join(parts[:depth])][row] = place
                    break
        ranked: list[dict[int, int]] = [*under.values(), {}, {}]
        best, second, *_ = sorted(ranked, key=len, reverse=True)
        return [best.get(row) if len(best) > len(second) else None for row in range(len(paths))]

    def namesakes(
        self,
        name: object,
        folder: str = "",
        preference: Callable[[int], tuple[bool, ...] | None] = lambda place: (),
    ) -> list[int]:
        """For ids whose last parts repeat: those under `folder` that the name describes best.

        They share its last part, and the most of its folders. Among equals the highest `preference`
        wins, and a preference of None rules a place out.
        """
        *folders, last = spelling(name).split("/")
        fits = {
            place: (len({*folders} & {*self.ids[place].split("/")[:-1]}), preferred)
            for place in self._by_last_part.get(last, ())
            if self.ids[place].startswith(spelling(folder))
            and (preferred := preference(place)) is not None
        }
        best = max(fits.values(), default=None)
        return [place for place, fit in fits.items() if fit == best]

    @cached_property
    def _by_last_part(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.ids):
            places[posixpath.basename(name)].append(place)
        return places

    @cached_property
    def _shortened(self) -> dict[str, int]:
        places: dict[str, int] = {}
        names = [posixpath.basename(name) for name in self.ids]
        for forms in (_stems(self.ids), names, _stems(names)):
            uses = Counter(forms)
            for place, form in enumerate(forms):
                if uses[form] == 1:
                    places.setdefault(form, place)
        return places


def _stems(names: Iterable[str]) -> list[str]:
    return [posixpath.splitext(name)[0] for name in names]
