"""Measures a row's pictures again and again, each time without one square, one slice or one picture."""

from collections import ChainMap
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.images.children import SHOWN, Measured, Purpose
from distclass.images.occlusion import SQUARES
from distclass.images.pooling import pooled
from distclass.images.volume import spread
from distclass.inputs.archives.archive import PICTURES, Archive, pictures_of
from distclass.inputs.archives.measuring import Measurer
from distclass.inputs.archives.pictures import Gallery, measure_share, shares_of
from distclass.inputs.reader import Block
from distclass.store.formats import Json
from distclass.store.hashes import file_hashes
from distclass.store.schema import Schema

Slices = list[dict[int, Measured]]  # of a volume, each by view. A flat picture has one


@dataclass(frozen=True, eq=False)
class Occluder:
    archive: Archive
    measurer: Measurer
    files: list[pa.Table]  # for each row, its row of the manifest: none if the file is gone or has changed
    columns: list[int]  # where the model's features are among those that are measured

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        images: Any,
        data: Schema,
        rows: Block,
        model: Schema,
        asked: Any,
        settings: Any,
    ) -> "Occluder":
        """Find the pictures of some rows among the `images` of a `Gallery`. `asked` is the option `extractor`."""
        from distclass.images import views

        wanted = file_hashes(rows.columns["id"], rows.columns["source_version"])
        archive, files = Gallery(images, data, wanted).listed(workspace, rows.columns["id"], settings)
        measuring = views.recorded_measuring(model, asked, settings)
        measuring = views.pooled(measuring) if model.slices else measuring
        archive = replace(archive, views=measuring.views, schema=data)
        hashes = file_hashes(files["id"], files["source_version"])
        places = {name: place for place, name in enumerate(measuring.schema.names)}
        return cls(
            archive,
            Measurer.of(workspace, archive, settings["images"]),
            # Ids may repeat, and so may versions.
            [
                files.filter(hashes == each).slice(np.sum(wanted[:row] == each), 1)
                for row, each in enumerate(wanted)
            ],
            [places[each.name] for each in model.features if not model.is_column(each)],
        )

    def __call__(self, row: int) -> tuple[list[Json], np.ndarray]:
        """Describe a row and then each of its parts, and give its features: whole, and then without each part."""
        files = self.files[row]
        files = files if self.archive.pictures is None else pictures_of(files[PICTURES])[0]
        purpose: Purpose = "slices" if len(files) > 1 else "squares"
        answers = ChainMap(
            *(measure_share(self.measurer, purpose, each) for each in shares_of(self.archive, files))
        )
        named = [(files["id"][at].as_py(), own) for at in sorted(answers) if (own := answers[at].slices)]
        case, first = dict[str, Any](), named[0][1] if named else []
        if first and SHOWN not in first[-1]:
            case["picture"], parts, variants = first[0][SHOWN].value, SQUARES, [[[each]] for each in first]
        else:
            if len(files) == 1:
                numbers = 1 + spread(depth := answers[0].depth, len(first))
                named = [(f"slice {at} of {depth}", [each]) for at, each in zip(numbers, first, strict=True)]
            parts = [{"part": name, "picture": own[len(own) // 2][SHOWN].value} for name, own in named]
            variants = [[each[1] for each in named if each is not left] for left in (None, *named)]
        X = np.array([self._features(each)[self.columns] for each in variants])
        if np.isnan(X[0]).all():
            failures = (each.slices[0][0].error if each.slices else each.error for each in answers.values())
            case["error"] = next(
                filter(None, failures), "The picture is gone, has changed, or crashed an extractor."
            )
        # If a view fails without a part, the answer would move for that reason.
        is_sound = (np.isnan(X) == np.isnan(X[0])).all(axis=1)
        return list(compress([case, *parts], is_sound)), X[is_sound]

    def _features(self, pictures: list[Slices]) -> np.ndarray:
        """Pool some pictures as a row's were. A view that measured none of them is NaN."""
        found = []
        for place, view in enumerate(self.archive.views):
            values = [[each[place].value for each in slices if not each[place].error] for slices in pictures]
            if not (values := list(filter(None, values))):
                found.append(np.full(view.width, np.nan))
            elif self.archive.schema.slices:
                found.append(pooled(np.array([np.mean(each, axis=0) for each in values]), np.vstack(values)))
            else:
                found.append(values[0][0])
        return np.concatenate(found)
