import pytest


@pytest.fixture
def affine(inferlap, plugin):
    """Runs a sweep on that backend."""
    (inferlap.folder / "m.affine").write_text("[[1, 2], [3, 4]]")
    return lambda *words, **kwargs: inferlap.sweep("model=m.affine", *words, env=plugin, **kwargs)
