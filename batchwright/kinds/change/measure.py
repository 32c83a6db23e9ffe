"""Decodes one scene by windows, for its measurements and the keys of its parts."""

import hashlib
import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from batchwright.findings import Finding
from batchwright.kinds.change.duplicates import Signer
from batchwright.kinds.change.layouts.names import is_vector
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.headers import inspect
from batchwright.kinds.change.reading.labels import rule_is_guessed
from batchwright.kinds.change.reading.masks import MaskValues, rule_evidence
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.reading.source import Reader
from batchwright.kinds.change.scenes.dates import on_date
from batchwright.kinds.change.scenes.scene import Layer, Measured, SceneSource, Window, packed
from batchwright.kinds.change.scenes.spec import LabelSpec, SceneSpec, label_files
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.samples import Measurement, Sample
from batchwright.store.hashing import digest_of
from batchwright.terminal import counted

_VALUES_NAMED = 6
# Dark or saturated ground has these values too, so they must fill this share of a frame.
_COULD_BE_GROUND, _LEAST_FILL_SHARE = (0, 65535), 0.05
_FILLS = (*_COULD_BE_GROUND, -999, -9999, -10000, -99999, -32767, -32768)
_HUGE = 1e30


def measure(
    sample: Sample[SceneSpec], root: Path, settings: ChangeSettings
) -> Measurement[Measured]:
    with gdal():
        files = Files(root, settings.limits)
        source, values, findings = inspect(sample.spec, files, settings)
        if values["size_difference"] or values["band_difference"]:
            return Measurement({**values, "decoded": 0}, findings)
        survey = _Survey(source, files, settings)
        for window in source.scene.windows():
            survey.add(window)
        findings += survey.findings()
    scene, labels = source.scene, sample.spec.get("labels") or {}
    on_map = scene.crs and scene.transform
    footprint = (scene.crs, scene.transform, scene.height, scene.width) if on_map else None
    frames = survey.telling_frames()
    sketch = json.dumps({"frames": frames, "footprint": footprint}).encode()
    values |= {**survey.values(), "mask_guessed": int(_is_guessed(labels, settings)), "decoded": 1}
    data = Measured(scene, source.bands, survey.keys, source.warped)
    return Measurement(values, findings, sketch, data, signatures=survey.signer.signatures(frames))


def _is_guessed(labels: LabelSpec, settings: ChangeSettings) -> bool:
    """Whether nothing says which values of its change mask mean change."""
    mask = settings.mask
    if "mask" not in labels or "encoding" in labels:
        return False
    if is_vector(labels["mask"]) and not settings.polygons.attribute:
        return False
    own_classes = "colours" not in labels and (mask.classes or mask.colours)
    return mask.changed is None and mask.threshold is None and not own_classes


class _Survey:
    """Accumulates over windows, holding one frame of one window at a time."""

    def __init__(self, source: SceneSource, files: Files, settings: ChangeSettings) -> None:
        self._source, self._scene, self._settings = source, source.scene, settings
        self._reader = Reader(source, files, settings)
        self.keys: list[str] = []
        self._in_mask, self._in_maps = MaskValues(), MaskValues()
        self._counts = Counter(dict.fromkeys(("changed", "unchanged", "nodata", "clipped"), 0))
        self._clipped_bands: dict[str, None] = {}
        self._fills: Counter[tuple[int, float]] = Counter()
        frames = range(len(self._scene.dates))
        self._lowest = [np.full(len(self._scene.bands_of(frame)), np.inf) for frame in frames]
        self._highest = [-own for own in self._lowest]
        self._rule_is_guessed = rule_is_guessed(source.spec.get("labels") or {}, settings.mask)
        self.signer = Signer(self._scene)

    def add(self, window: Window) -> None:
        scene, labels = self._scene, self._reader.labels
        blank = np.zeros(window[2:], bool)
        for frame in range(len(scene.dates)):
            values, missing = self._reader.frame(frame, window)
            self._add_range(frame, values, missing)
            self.signer.add(frame, window, values)
            self.keys += [self._key(values), "" if missing is None else self._key(packed(missing))]
            if missing is not None:
                scene.gaps[frame] = True
                if frame in (0, len(scene.dates) - 1):
                    blank |= missing.all(axis=0)
        self._counts["nodata"] += int(np.count_nonzero(blank))
        ignored = labels.ignored(window) if scene.masked else None
        seen = ~blank if ignored is None else ~(blank | ignored)
        if scene.labelled:
            change = labels.change(window, self._in_mask)
            self.keys.append(self._key(change[None]))
            self._counts["changed"] += int(np.count_nonzero((change > 0) & seen))
            self._counts["unchanged"] += int(np.count_nonzero((change == 0) & seen))
        maps: list[np.ndarray] = []
        for frame in scene.mapped_frames:
            maps = [*maps[:1], labels.classes(frame, window, self._in_maps)]
            self.keys.append(self._key(maps[-1][None]))
        if self._rule_is_guessed:
            self._counts.update(rule_evidence(maps[0], maps[1], labels.maps_are_coloured))
        if ignored is not None:
            self.keys.append(self._key(ignored[None].view(np.uint8)) if ignored.any() else "")

    def values(self) -> dict[str, object]:
        scene, counts = self._scene, self._counts
        undeclared = self._in_mask.undeclared + self._in_maps.undeclared
        labelled = counts["changed"] + counts["unchanged"]
        named = [f"{value} ({n:,} px)" for value, n in undeclared.most_common(_VALUES_NAMED)]
        met = self._in_mask.values | set(self._in_maps.undeclared)
        seen = sorted(met, key=lambda value: (len(value), value))
        by_class = self._in_maps.undeclared or scene.graded or self._settings.mask.colours
        return {
            **counts,
            "has_labels": int(scene.labelled),
            "labelled": labelled,
            "ignored": scene.height * scene.width - labelled,
            "changed_share": counts["changed"] / max(labelled, 1),
            "mask_values": " ".join(seen[: 2 * _VALUES_NAMED]),
            "label_form": "classes" if by_class else "change",
            "undeclared": undeclared.total(),
            "undeclared_values": ", ".join(named + ["..."] * (len(undeclared) > len(named))),
            "infinite": self._reader.imagery.infinite,
            "clipped_bands": ", ".join(self._clipped_bands),
            "constant_frames": sum(self._constant()),
            "identical_dates": sum(a == b for a, b in pairwise(self._frame_digests())),
        }

    def findings(self) -> list[Finding]:
        spec, scene, found = self._source.spec, self._scene, self._reader.labels.findings()
        needed = [asset["file"] for frame in spec["frames"] for asset in frame["assets"]]
        needed += label_files(spec.get("labels") or {})
        idle = self._source.warped.keys() - self._reader.warper.covering
        if name := next((name for name in needed if name in idle), None):
            message = f"{name} covers none of the scene. Check its georeference and its pairing."
            found.append(Finding("no_overlap", message))
        for (frame, fill), count in self._fills.most_common():
            plain = fill not in _COULD_BE_GROUND
            if plain or _LEAST_FILL_SHARE <= count / (scene.height * scene.width) < 1:
                name = spec["frames"][frame]["assets"][0]["file"]
                message = (
                    f"{name} is {fill!r} in every band of {counted(count, 'pixel')}, which were "
                    f"read as ground. If they are gaps, set nodata to {fill!r}."
                )
                return [*found, Finding("nodata_undeclared", message)]
        return found

    def telling_frames(self) -> list[str]:
        """Each frame's digest, but none for a constant one: blank tiles are not related."""
        pairs = zip(self._frame_digests(), self._constant(), strict=True)
        return ["" if constant else digest for digest, constant in pairs]

    def _frame_digests(self) -> list[str]:
        layers = self._scene.layers
        places = (layers[Layer("pixels", frame)] for frame in range(len(self._scene.dates)))
        return [digest_of(self.keys[place :: len(layers)]) for place in places]

    def _constant(self) -> list[bool]:
        ranges = zip(self._lowest, self._highest, strict=True)
        return [bool((highest <= lowest).all()) for lowest, highest in ranges]

    def _key(self, array: np.ndarray) -> str:
        content = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
        return digest_of(content, array.dtype.str, array.shape, self._scene.tiling.columns)

    def _add_range(self, frame: int, values: np.ndarray, missing: np.ndarray | None) -> None:
        extremes = []
        for channel, plane in enumerate(values):
            valid = plane if missing is None else plane[~missing[channel]]
            if not valid.size:
                continue
            lowest, highest = valid.min().item(), valid.max().item()
            extremes.append({lowest, highest})
            self._lowest[frame][channel] = min(self._lowest[frame][channel], lowest)
            self._highest[frame][channel] = max(self._highest[frame][channel], highest)
            top = self._scene.divisors[frame][channel]
            if top and not on_date(self._settings.divisor, frame) and (lowest < 0 or highest > top):
                self._scene.clips = True
                self._clipped_bands[self._scene.bands_of(frame)[channel]] = None
                self._counts["clipped"] += int(np.count_nonzero((valid < 0) | (valid > top)))
        for fill in set.intersection(*extremes) if extremes else ():
            if fill in _FILLS or abs(fill) > _HUGE:
                filled = values == fill if missing is None else (values == fill) & ~missing
                if count := int(np.count_nonzero(filled.all(axis=0))):
                    self._fills[frame, fill] += count
