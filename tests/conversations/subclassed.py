"""A kind that overrides each hook of release 0.1 that has since gained a partner for partitions."""

from dataclasses import replace

import numpy as np

from batchwright.errors import Rejected
from batchwright.kinds import conversations
from batchwright.samples import Link, Part
from batchwright.store.hashing import digest_of

EXTRA = digest_of("extra")


class Subclassed(type(conversations.KIND)):
    name = "subclassed"

    def scan(self, context):
        for sample in super().scan(context):
            sample.spec["turns"][1][1] *= int(sample.id)
            yield sample

    def measure(self, sample, context):
        if not (said := len(sample.spec["turns"][1][1])):
            raise Rejected("bad_record", "It says nothing.")
        measurement = super().measure(sample, context)
        measurement.values["said"] = said
        return measurement

    def relate(self, sketches, context):
        return [*super().relate(sketches, context), Link(0, 2, "a friend in")]

    def parts(self, context):
        yield from super().parts(context)
        yield Part(EXTRA, 24, np.arange(3))

    def index(self, context, shards):
        index = super().index(context, shards)
        return replace(index, tables={**index.tables, "extra": shards.find([EXTRA])})


KIND, DATASET = Subclassed(), conversations.DATASET
