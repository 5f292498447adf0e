"""`--nodes`: the nodes that an autoscaler may start, for a cluster that cannot be asked."""

import re
from dataclasses import dataclass

from tabray.errors import InputError

_ENTRY = re.compile(r"(count|cpus|gpus|gb)=([0-9]{1,5})")


@dataclass(frozen=True)
class NodeGroup:
    """Up to `count` nodes of one size."""

    count: int = 0
    cpus: int = 0
    gpus: int = 0
    gb: int = 0

    @classmethod
    def parsed(cls, text: str) -> "NodeGroup":
        entries = [_ENTRY.fullmatch(entry) for entry in text.lower().replace(" ", "").split(",")]
        group = cls(**{entry[1]: int(entry[2]) for entry in entries if entry})
        if not all([*entries, group.count, group.cpus, group.gb]):
            raise InputError(
                f"--nodes is {text!r:.80}. Write it like count=4,cpus=16,gb=60, with gpus=N if "
                "they have any."
            )
        return group

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus, "memory": self.gb * 10**9}
