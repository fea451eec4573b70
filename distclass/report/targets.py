"""The report of several targets: a page with a table of all, and in a folder for each its own report."""

from distclass.evaluation.folder import CASES, PAGE
from distclass.evaluation.targets import Overview, folder_of
from distclass.report import tables, wording
from distclass.report.evaluation import target_files
from distclass.report.page import render
from distclass.report.redaction import redacted


def report_files(found: Overview) -> dict[str, bytes]:
    """Make every file, by its path in the folder. A lone label has only its own report."""
    if "" in found.targets:
        return target_files(found.targets[""])
    result, folders = found.result, {name: folder_of(name, found.targets) for name in found.targets}
    columns = [name for each in found.targets.values() for name in each.columns]
    classes = [name for each in result["targets"].values() for name in each["classes"]]
    shared = {"result": result, "folders": folders, "wording": wording}
    files = {
        PAGE: render("targets.html", **shared, warnings=redacted(result["warnings"], columns, classes)),
        CASES: render("targets_cases.html", **shared, warnings=result["warnings"], failures=[]),
        "tables/targets.csv": tables.as_csv(tables.of_targets(result)),
    }
    for name, findings in found.targets.items():
        files |= {f"{folders[name]}/{path}": content for path, content in target_files(findings).items()}
    return files
