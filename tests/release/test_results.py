"""The page of results never mixes versions of the package, or machines."""

from benchmarks.results import __main__ as results
from benchmarks.results.sections import SECTIONS, Measurement


def test_a_change_to_the_package_drops_our_figures_and_keeps_the_peers(tmp_path, monkeypatch):
    (source := tmp_path / "distclass" / "__init__.py").parent.mkdir()
    source.write_text("")
    (tmp_path / "benchmarks").symlink_to(results.ROOT / "benchmarks")
    monkeypatch.setattr(results, "ROOT", tmp_path)
    ours, peer, broken = (
        Measurement("scale/ours", 1, "math:sqrt", (9,)),
        Measurement("scale/peer", 1, "math:sqrt", (16,), is_ours=False),
        Measurement("scale/broken", 1, "math:sqrt", (-1,)),
    )
    monkeypatch.setitem(SECTIONS, "scale", [ours, peer, broken])

    def figures():
        return [each["figures"] for each in results.Kept(tmp_path / "kept").read("scale")]

    assert list(map(results.Kept(tmp_path / "kept").take, SECTIONS["scale"])) == [True, True, False]
    (tmp_path / "README.md").write_text("new")
    assert figures() == [3, 4]
    source.write_text("new = 1")
    assert figures() == [4]
    monkeypatch.setattr(results.platform, "node", lambda: "another machine")
    assert figures() == []
