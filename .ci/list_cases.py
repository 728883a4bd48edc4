"""Print the name of each test case in the given unittest modules, one on each line."""

import sys
import unittest
from collections.abc import Iterator


def names(test: unittest.TestSuite | unittest.TestCase) -> Iterator[str]:
    if isinstance(test, unittest.TestCase):
        yield test.id()
    else:
        for inner in test:
            yield from names(inner)


print(*names(unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:])), sep="\n")
