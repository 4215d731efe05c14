import random
from itertools import pairwise

import pytest
from pydantic import SecretStr

from outlast.sandbox.secrets import MASK, Masker, Secrets


def masked(values, reads):
    secrets = Secrets()
    secrets.note({f"V{number}": SecretStr(value) for number, value in enumerate(values)})
    masker = Masker(secrets)
    return b"".join(masker.feed(data) for data in [*filter(None, reads), b""])


@pytest.mark.parametrize("seed", range(20))
def test_however_a_stream_is_cut_into_reads_it_is_masked_the_same(seed):
    chance = random.Random(seed)
    for _ in range(100):
        values = ["".join(chance.choices("abc", k=chance.randint(2, 6))) for _ in range(3)]
        text = "".join(chance.choices([*"abc ", *values], k=30)).encode()
        cuts = [0, *sorted(chance.choices(range(len(text)), k=12)), len(text)]

        whole = masked(values, [text])
        assert masked(values, [text[a:b] for a, b in pairwise(cuts)]) == whole
        assert not any(value.encode() in whole for value in values)


def test_a_secret_is_masked_whole_though_another_begins_it():
    assert masked(["key", "key-long\n", ""], [b"key-", b"long key."]) == MASK + b" " + MASK + b"."
