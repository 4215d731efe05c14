"""A task that searches its memory by meaning."""

import outlast
from outlast.runtime.builtins.meaning import BATCH
from tests.support.embeddings import by_topic
from tests.support.outside import here, reach


def paid_for(texts):
    reach(f"embedding {len(texts) - 1}")
    for text in texts[:-1]:  # The last is the sample.
        here.trace.append("paid", text)
    return by_topic(texts)


@outlast.task
def remember() -> str:
    for number in range(BATCH + 2):
        outlast.sync.memory("n").put(str(number), "filler")
    memory = outlast.sync.memory("n", paid_for)
    memory.put("pet", "a kitten")
    reach("put")
    found = memory.search("cat")
    reach("searched")
    return found[0].key
