"""Every option, declared once. Flags, keywords, the keys of job files and their help all derive from here."""

from collections.abc import Mapping
from typing import Annotated as A
from typing import Any, TypedDict

from distclass.options.parsing import (
    Codes,
    Count,
    Extractors,
    Globs,
    Label,
    Members,
    Name,
    Names,
    Option,
    Path,
    Pattern,
    Rate,
    Seconds,
    Share,
    Switch,
    Values,
    Word,
    one_of,
    whole,
)


class Reading(TypedDict, total=False):
    """How DATA is read."""

    label: A[
        Label | None,
        Option("COL", "The column of classes, or A,B,C if each class has its own. Default: label."),
    ]
    targets: A[Names, Option("A,B", "Several columns of classes, in place of --label: a model for each.", ())]
    id: A[Name | None, Option("COL", "The column that names each row. Default: id.")]
    group: A[Name | None, Option("COL", "The column of patients or other groups, which folds never part.")]
    drop: A[Globs, Option("GLOB", "Columns that are no features. May be repeated.", (), repeats=True)]
    where: A[
        Globs,
        Option("COL=VALUE", "Read only such rows; also != < <= > >=. May be repeated.", (), repeats=True),
    ]
    label_file: A[Path | None, Option("SHEET", "A table of labels and groups, joined on --id.", is_path=True)]
    label_pattern: A[
        Pattern | None, Option("REGEX", "Take the class from the label's text: the first group.")
    ]
    id_pattern: A[
        Pattern | None, Option("REGEX", "Join --label-file on this part of each path: the first group.")
    ]
    group_pattern: A[Pattern | None, Option("REGEX", "Take the group from each path or id: the first group.")]
    case: A[
        Name | None,
        Option("NAME", "Pool the pictures with one value of this column or DICOM tag, or of one `series`."),
    ]
    case_pattern: A[
        Pattern | None, Option("REGEX", "Pool the pictures whose paths share this part: the first group.")
    ]
    exclude: A[
        Globs,
        Option(
            "GLOB", "Images or folders to leave out, such as '*_mask*'. May be repeated.", (), repeats=True
        ),
    ]
    missing: A[Codes, Option("A,B", "Further codes for a missing value or label, such as UNK,-999.", ())]
    format: A[Word | None, Option("NAME", "The file's format, where it cannot be detected.")]
    encoding: A[Word | None, Option("NAME", "The encoding of text files, where it cannot be detected.")]
    sheet: A[Name | None, Option("NAME", "The sheet of a workbook.")]
    columns: A[Names, Option("A,B", "The column names of a table that has no header.", ())]
    categorical: A[Names, Option("A,B", "Columns to learn from as categories, whatever they look like.", ())]
    extractor: A[
        Extractors,
        Option(
            "A,B",
            "For images, a view each: texture (default), dinov2, siglip2, onnx, mammogram, fundus, pixels.",
        ),
    ]
    with_: A[Names, Option("A,B", "Columns of the label sheet or the table of paths, as one more view.", ())]
    settings: A[
        Mapping[Any, Any] | None,
        Option("KEY=VALUE", "Settings, such as scale=minmax. For a member a list is a grid: svm.C=[1,10]."),
    ]
    y: A[Any, Option("ARRAY", "One label a row, in place of any that the data has.", python_only=True)]
    groups: A[Any, Option("ARRAY", "One group a row, in place of any that the data has.", python_only=True)]


class Keeping(TypedDict, total=False):
    keep: A[Names, Option("A,B", "Columns of DATA or its label sheet to copy into the output.", ())]


class PerGroup(TypedDict, total=False):
    per_group: A[
        str | None,
        one_of("mean", "max"),
        Option(
            "mean|max", "Give one verdict for each patient or other group, and count a rule's rates in those."
        ),
    ]


class Judging(PerGroup, total=False):
    """What both the fitting of a model and its measuring depend on."""

    positive: A[Any, Option("A,B", "The class that sensitivity is about, or several that count as one.")]
    ungrouped: A[
        Switch, Option(None, "Link no rows but by --group: look for no patients and no copies.", False)
    ]
    seed: A[int, whole(0), Option("N", "Seeds the folds and samples.", 0)]


class Training(Judging, total=False):
    """How a model is fitted."""

    members: A[
        Members | None,
        Option("A,B", "Some of knn, svm, nb, bn, c45, logistic, gbm, ordinal. Default: all that suit."),
    ]
    lean: A[Switch, Option(None, "Leave out the members and views that are slow and add little.", False)]
    budget: A[
        Seconds | None,
        Option("TIME", "CPU time for the whole job, such as 30s or 5m. Searches and members are cut to fit."),
    ]
    nearest: A[
        Switch, Option(None, "Keep the training ids, so that predictions name their nearest cases.", False)
    ]
    fusion: A[Word, Option("RULE", "How the members are fused: learned or bayes.", "learned")]
    classes: A[Values | None, Option("A,B,C", "The order of ordinal classes. Default: sorted.")]
    folds: A[int, whole(2), Option("N", "Folds for choosing settings.", 5)]
    sensitivity: A[
        Rate, Option("RATE", "Add the column `decision`, which finds this share of the positives.")
    ]
    specificity: A[
        Rate,
        Option(
            "RATE", "Add `decision`, which clears this share of the others. With both, it may be `review`."
        ),
    ]
    coverage: A[
        Rate, Option("RATE", "Add the column `plausible`: classes that hold the true one at this rate.")
    ]


class Cluster(TypedDict, total=False):
    """Where the work runs. None has a default, which would take the place of a job file's key."""

    client: A[Any, Option("CLIENT", "Use this Dask client.", python_only=True)]
    scheduler: A[Name | None, Option("ADDR", "Use this Dask scheduler. Default: a private local cluster.")]
    scheduler_file: A[
        Path | None, Option("FILE", "Use the Dask scheduler that this file names.", is_path=True)
    ]
    workers: A[Count | None, Option("N", "Start a local cluster of N processes.")]
    threads: A[Count | None, Option("N", "Threads for each local worker.")]
    memory_limit: A[str | int | float | None, Option("SIZE", "Memory for each local worker, such as 2GB.")]
    min_workers: A[Count | None, Option("N", "Wait for this many workers before starting.")]
    timeout: A[Seconds | None, Option("TIME", "How long to wait for missing workers. Default: 5m.")]
    scratch: A[Path | None, Option("URL", "A place for temporary stores that all workers see.", is_path=True)]


class Talking(TypedDict, total=False):
    quiet: A[Switch, Option(None, "Say nothing but warnings and errors.", False)]


class Planning(TypedDict, total=False):
    dry_run: A[Switch, Option(None, "Only give the plan: tasks, memory a task, a rough time.", False)]


class Replacing(TypedDict, total=False):
    overwrite: A[Switch, Option(None, "Replace an earlier output of this command.", False)]


class Memberships(TypedDict, total=False):
    memberships: A[Switch, Option(None, "Add each member's memberships to the predictions.", False)]


class Knowing(TypedDict, total=False):
    other_patients: A[
        Switch,
        Option(None, "Patients with the same ids as in the training data are other people.", False),
    ]


class Running(Cluster, Replacing, Planning, Talking):
    """What the caller decides, and a job file's steps do not."""


class CommonOptions(Reading, Running):
    """What every verb takes that reads DATA and writes an output."""


class IngestOptions(Keeping, CommonOptions, total=False):
    preview: A[
        Path | None,
        Option("FILE.png", "Draw some of the images, with the part that was measured.", is_path=True),
    ]


class TrainOptions(Training, CommonOptions):
    pass


class PredictOptions(PerGroup, Knowing, Memberships, Keeping, CommonOptions, total=False):
    max_unfamiliar: A[Share, Option("SHARE", "Stop if more of the rows are unlike the training rows.", 0.25)]


class ExplainOptions(Reading, Cluster, Replacing, Talking, total=False):
    limit: A[Count, Option("N", "Explain the first N cases.", 20)]


class WrapOptions(Replacing, Talking, total=False):
    classes: A[
        Values,
        Option("A,B,C", "The classes, in the order of the file's scores, unless the file names them.", ()),
    ]
    positive: A[Any, Option("A,B", "The class that sensitivity is about, or several that count as one.")]
    columns: A[Names, Option("A,B", "The columns that the file takes, in its order.", ())]
    settings: A[Mapping[Any, Any] | None, Option("KEY=VALUE", "How a picture is fed, such as onnx.mean=0.5.")]


class AnswerOptions(Reading, Cluster, Talking):
    """What a loaded model takes to give an array."""


class FrameOptions(PerGroup, Memberships, Keeping, AnswerOptions):
    """And to give a table."""


class Reporting(Judging, Knowing, Memberships, total=False):
    """What a report shows."""

    by: A[Names, Option("A,B:60", "Give the figures for each value of these columns. age:60 cuts at 60.", ())]
    prevalence: A[Rate, Option("RATE", "Give predictive values and the decision curve at this prevalence.")]
    importance: A[
        Switch, Option(None, "Measure what is lost by shuffling each view, family or column.", False)
    ]
    explain: A[Switch, Option(None, "Show in cases.html what the worst mistakes rest on.", False)]
    no_thumbnails: A[Switch, Option(None, "Keep the images of the worst mistakes out of cases.html.", False)]


class ValidateOptions(Reporting, CommonOptions):
    pass


class EvaluateOptions(Reporting, TrainOptions, total=False):
    outer_folds: A[
        int | None,
        whole(2),
        Option("N", "Folds held out in turn. Default: 10. As many as there are groups leaves one group out."),
    ]
    hold_out: A[Name | None, Option("COL", "Hold out each site, or other value of this column, in turn.")]
    repeats: A[Count, Option("N", "Average N runs with other folds.", 1)]
    test: A[
        Any, Option("DATA", "Train on all of DATA and test on this, instead of outer folds.", is_path=True)
    ]
    test_y: A[Any, Option("ARRAY", "One label for each row of the test data.", python_only=True)]
    test_groups: A[Any, Option("ARRAY", "One group for each row of the test data.", python_only=True)]


class RunOptions(Cluster, Planning, Talking, total=False):
    accept: A[Name | None, Option("RUN_ID", "Publish a run that was held back, or go back to an old one.")]
    pin: A[Switch, Option(None, "With --accept: later runs keep that run's model, until --unpin.", False)]
    unpin: A[Switch, Option(None, "Let later runs use the job's own model again.", False)]
    no_publish: A[Switch, Option(None, "Make and keep the run, but leave latest.json alone.", False)]


class DiffOptions(Replacing, Talking, total=False):
    out: A[Path | None, Option("FILE", "Write every change to this Parquet file.")]


class InspectOptions(Talking, total=False):
    verify: A[Switch, Option(None, "Read every byte, and check it.", False)]
    explain: A[Names, Option("A,B", "Show what these members learnt: c45's tree, gbm's gains.", ())]


class DemoOptions(Cluster, Talking):
    pass


class Rescoring(Reading, Keeping, Knowing, Memberships, total=False):
    """The [predict] table of a job file."""

    keep_runs: A[Count, Option("N", "How many runs are kept.", 30)]
    lease: A[
        Seconds, Option("TIME", "Seconds, or a time such as 5m, for which a silent run holds the job.", 120.0)
    ]
    metrics_file: A[Path | None, Option("FILE", "A file or folder for a copy of metrics.prom.", is_path=True)]


class Gates(TypedDict, total=False):
    """The [gates] table of a job file: the limits that a run must keep to if it is to be published."""

    max_failed: A[Share, Option("SHARE", "The highest share of rows without a prediction.", 0.05)]
    max_failed_new: A[Share, Option("SHARE", "The share of new and replaced rows that may fail.", 0.25)]
    max_unfamiliar: A[
        Share, Option("SHARE", "The share of new and replaced rows that may be unfamiliar.", 0.25)
    ]
    max_removed: A[Share, Option("SHARE", "The share of the last run's rows that may be gone.", 0.5)]
    max_changed: A[Share, Option("SHARE", "The share of rows whose label or decision may change.", 0.2)]
    empty_parts: A[Switch, Option(None, "Hold a run back if a part of the table has 0 bytes.", True)]
    worse_model: A[Switch, Option(None, "Hold back a model that [validate] finds clearly worse.", True)]
