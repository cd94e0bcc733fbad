"""Tables with one row for each point. Points of a drawing may lie anywhere in the file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainers.data.columns import POINT_ROLES
from trainers.data.formats.base import Fields, Range, Reader
from trainers.data.streams import BLOCK_BYTES


@dataclass(frozen=True)
class PointRows:
    table: Reader

    @property
    def kind(self) -> str:
        return f"{self.table.kind} of points"

    @property
    def roles(self) -> dict[str, int]:
        return self.table.roles

    def pieces(self) -> list[Range]:
        return [(0, None)]

    def unescape(self, text: str) -> str:
        return self.table.unescape(text)

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        import pandas as pd  # Slow to import, and no other format needs it.

        frames, line_count = [], 0
        for fields in self.table.read():
            frame = pa.table(fields.columns).to_pandas()
            frames.append(frame.assign(line=fields.lines + line_count, problem=fields.problems))
            line_count += fields.line_count
        if not any(len(frame) for frame in frames):
            return
        points = pd.concat(frames, ignore_index=True)

        def numbers(role: str) -> pd.Series:
            text = points[role].str.decode("latin-1").str.replace(",", ".")
            return pd.to_numeric(text, errors="coerce").astype(float)

        identity = [role for role in ("key", "label", "writer") if role in points]
        points["drawing"] = points.groupby(identity, sort=False).ngroup()
        points["x"], points["y"] = numbers("x"), numbers("y")
        order = [role for role in ("stroke", "order") if role in points]
        for role in order:  # Names that aren't numbers keep the order of the file.
            values = numbers(role)
            points[role] = values if values.notna().all() else points[role].factorize()[0]
        points = points.sort_values(["drawing", *order], kind="stable")

        strokes = points.groupby(["drawing", "stroke"])[["x", "y"]].agg(list)
        strokes["text"] = [str([x, y]) for x, y in zip(strokes.x, strokes.y, strict=True)]
        drawings = points.groupby("drawing")
        columns = {
            role: pa.array(drawings[role].first(), pa.large_binary())
            for role in self.roles
            if role not in POINT_ROLES
        }
        text = "[" + strokes.groupby("drawing").text.agg(",".join) + "]"
        columns["drawing"] = pa.array(text.tolist(), pa.large_binary())
        problems = drawings.problem.max().to_numpy(np.uint8, copy=True)
        yield Fields(columns, drawings.line.min().to_numpy(), problems, line_count)
