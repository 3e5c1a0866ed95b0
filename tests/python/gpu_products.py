"""Reads the recorded GPU products. As a script, it prints how many of them one call reproduces."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

import fewbits as fb


@dataclass
class Recording:
    case: dict
    arrays: dict

    def __getitem__(self, key):
        return self.arrays[key] if key in self.arrays else self.case[key]

    @property
    def device(self):
        """What a user knows without looking into the library."""
        order = self["order"]
        return order["unit"] + (f",promote={order['promote']}" if order["promote"] else "")

    @property
    def accumulate(self):
        order = self["order"]
        if order["splits"] == 1:
            return self.device
        splits = "split_k={splits},tile={tile},cut={cut},reduce={reduction}".format(**order)
        return f"{self.device},{splits}"

    @property
    def result(self):
        return fb.decode(self["out"], self["out_format"])

    def values(self, name):
        codes, fmt = self[name], self[f"{name}_format"]
        if fmt == "tf32":
            return (codes >> 13 << 13).view(np.float32)
        return fb.decode(codes, fmt)

    def operand(self, name):
        if "block" not in self.case:
            return self.values(name)
        block = (1, self["block"]) if name == "a" else (self["block"], 1)
        return fb.Quantized(
            self[name],
            self[f"{name}_format"],
            self[f"{name}_blocks"],
            block=block,
            scale_format=self["block_format"],
        )

    def recompute(self):
        if "c" in self.arrays:
            types = [f"{self[f'{name}_format']},overflow=ieee" for name in "ab"]
            a, b, c = self.operand("a"), self.operand("b"), self["c"].view(np.float32)
            return fb.matmul(a, b, c, operands=types, accumulate=self.accumulate)
        a, b = (self[x].view(getattr(ml_dtypes, "float8_" + self[f"{x}_format"])) for x in "ab")
        scale_a, scale_b, scale_result = self["scales"]
        return fb.scaled_mm(
            a,
            b,
            scale_a,
            scale_b,
            accumulate=self.accumulate,
            output=self["out_format"],
            scale_result=scale_result,
        )

    def is_reproduced(self):
        ours, theirs = self.recompute(), self.result
        same = ours.view(np.uint32) == theirs.view(np.uint32)
        return bool((same | (np.isnan(ours) & np.isnan(theirs))).all())


def recordings(folder):
    for case in json.loads((folder / "index.json").read_text())["cases"]:
        yield Recording(case, dict(np.load(folder / case["file"])))


if __name__ == "__main__":
    everything = list(recordings(Path(sys.argv[1])))
    missed = [recording["file"] for recording in everything if not recording.is_reproduced()]
    print(json.dumps({"count": len(everything), "missed": missed}))
