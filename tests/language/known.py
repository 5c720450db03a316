"""The tests that `jit` changes, under the sentence of the manual that says so."""

from fnmatch import fnmatchcase
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"

# (page, sentence): {pattern of test names: what the failure says}
KNOWN = {
    (
        "jit.md",
        "An object that nothing uses is not made, which `sys.getsizeof`, `sys.getrefcount` and "
        "`gc` can show.",
    ): {"test.test_descr.SharedKeyTests.test_subclasses": "not less than"},
}


def is_stated(page, sentence):
    return sentence in " ".join((DOCS / page).read_text("utf-8").split())


def statement_for(test, failure):
    """Where the manual states this difference, if it still does."""
    for (page, sentence), tests in KNOWN.items():
        is_listed = any(fnmatchcase(test, name) and text in failure for name, text in tests.items())
        if (
            is_listed
            and is_stated(page, sentence)
            and "internal error in guardcache" not in failure
        ):
            return f"docs/{page}: {sentence}"
    return None
