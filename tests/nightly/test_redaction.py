"""A signed URL in a table of paths is recorded nowhere."""

import pytest

from tests.nightly.nights import files_under


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_a_signed_url_reaches_no_file_of_the_output(site):
    urls = [f"memory://me:hush@{site.folder.name}/scan.png?signature=hush{n}" for n in range(2)]
    (site.folder / "paths.csv").write_text(f"id,path\na,{urls[0]}\nb,{urls[1]}\n")
    site.configure(data="paths.csv")
    site.configure("gates", max_failed=False)
    site.run()
    published = site.published()
    assert published["source_version"].nunique() == 2
    assert "hush" not in published.to_csv()
    assert not any(b"hush" in content for content in files_under(site.output).values())
