"""How a model is to be trained: the options, checked before any work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any, NamedTuple, cast

from distclass.errors import InputError, quoted, suggestion
from distclass.images.settings import image_sections
from distclass.members import MEMBERS
from distclass.members.foreign import Foreign
from distclass.members.protocol import Member
from distclass.messages import warn
from distclass.model.rules import DecisionSettings, Goal
from distclass.model.views import kind_of, member_name, view_of
from distclass.options.declared import Reading, Training
from distclass.options.parsing import parse, pick, warn_unused
from distclass.options.settings import General, Section, Settings, given_keys, parse_sections
from distclass.store.schema import Schema

FUSIONS = ("learned", "bayes")
_FOR_NETWORKS = ("knn", "svm", "logistic", "ordinal")  # the others are slow there, and add nothing
SECTIONS: dict[str, type[Section]] = {"": General, "decision": DecisionSettings}
SECTIONS |= {name: kind.Settings for name, kind in MEMBERS.items()}


class Cut(NamedTuple):
    """What a member goes without, to save time."""

    thrift: int = 0
    rows: int | None = None  # the most that it is fitted on


@dataclass(frozen=True)
class Recipe:
    asked: Sequence[str] | None  # members, each for every view or for one
    foreign: dict[str, Member]  # the user's own classifiers among them
    settings: Settings
    fusion: str
    lean: bool
    folds: int
    seed: int
    goal: Goal | None
    nearest: bool  # the model keeps the ids of its training rows, and where their images lay
    order: Sequence[Any] = ()  # of --classes
    budget: float | None = None  # CPU seconds: the job's, and after `per_fit` those of one fit
    needed: Collection[str] = ()  # the kinds of member that stay, however slow
    tested_rows: int = 0  # that `evaluate` scores with each model
    cuts: Mapping[str, Cut] = field(default_factory=dict)  # by member; these three are chosen to save time
    tune_rows: int | None = None
    left_out: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Training, settings: Settings) -> "Recipe":
        """Check the options that only the members can judge."""
        options = parse(Training, pick(Training, options))
        given = options["members"]
        names = list(MEMBERS) if given is None else [each for each in given if isinstance(each, str)]
        foreign = _foreign([each for each in given or () if not isinstance(each, str)])
        kinds = [name.rpartition(".")[2] for name in names]
        for kind in kinds if kinds or foreign else [""]:
            if kind not in MEMBERS:
                raise InputError(f"There is no member {kind!r}. {suggestion(kind, MEMBERS)}")
        _warn_of_idle_settings([*kinds, *foreign], settings)
        if "lean_tolerance" in settings[""].model_fields_set and not options["lean"]:
            warn("The setting 'lean_tolerance' has no effect without --lean.")
        if (rule := options["fusion"]) not in FUSIONS:
            raise InputError(f"There is no fusion rule {rule!r}. {suggestion(rule, FUSIONS)}")
        asked = None if given is None else names
        goal = Goal.of(options, settings["decision"])
        if options["nearest"] and "knn" not in kinds:
            warn_unused(["--nearest"], "without the member knn")
        lean, nearest, order = options["lean"], options["nearest"], options["classes"] or ()
        needed = {
            "logistic",
            *(name for name in MEMBERS if settings[name].model_fields_set),
            *["knn"] * nearest,
        }
        folds, seed, budget = options["folds"], options["seed"], cast("float | None", options["budget"])
        return cls(asked, foreign, settings, rule, lean, folds, seed, goal, nearest, order, budget, needed)

    @property
    def general(self) -> General:
        return self.settings[""]

    def members(self, schema: Schema) -> dict[str, Member]:
        """Name the members of every view, in one fixed order: the order in which they were given changes nothing."""
        views, found = [view.name.lower() for view in schema.views], {}
        for name in self.asked or ():
            if view_of(name) not in ("", *views):
                known = suggestion(view_of(name), views) if any(views) else "The data has only one."
                raise InputError(f"--members {name!r}: there is no view {view_of(name)!r}. {known}")
        unsuited = set() if len(self.order or schema.order) > 2 else {"ordinal"}
        for view in schema.views:
            usual = set(_FOR_NETWORKS if view.is_network else MEMBERS) - unsuited
            wanted = usual if self.asked is None else self.asked
            for kind, member in MEMBERS.items():
                if kind in wanted or member_name(view.name, kind).lower() in wanted:
                    name = member_name(view.name, kind)
                    found[name] = member(self.settings[kind], self.cut(name).thrift)
            found |= {member_name(view.name, name): member for name, member in self.foreign.items()}
            if view.name not in map(view_of, found):
                raise InputError(
                    f"--members names none for the view {view.name!r}. Name one, or leave the view out: "
                    f"of --extractor or --with, or of a store with --drop '{view.name}.*'."
                )
        _warn_of_idle_settings({name.rpartition(".")[2] for name in found}, self.settings)
        return {name: member for name, member in found.items() if name not in self.left_out}

    def cut(self, member: str) -> Cut:
        return self.cuts.get(member, Cut())

    def with_cut(self, member: str, cut: Cut) -> "Recipe":
        return replace(self, cuts={**self.cuts, member: cut})

    def may_leave_out(self, member: str) -> bool:
        """Tell whether a member may go to save time."""
        return self.asked is None and kind_of(member).name not in self.needed


def parse_settings(options: Reading, trains: bool = True) -> Settings:
    """Check the keys of `--set`. For a verb that trains nothing, name those that only training would use."""
    settings = parse_sections(
        options.get("settings") or {}, SECTIONS | image_sections(options.get("extractor"))
    )
    if not trains and (idle := [key for key in given_keys(settings, *SECTIONS) if key != "chunk_rows"]):
        warn(f"The setting {quoted(idle)} has no effect here. Give it to `train`.")
    return settings


def _foreign(estimators: list[Any]) -> dict[str, Member]:
    """Name each after its class, as `make_pipeline` does. A name that is taken gets a number."""
    found: dict[str, Member] = {}
    for estimator in estimators:
        stem = type(estimator).__name__.lower()
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(name for name in names if name not in {*found, *MEMBERS, "fused", "baseline", "group"})
        found[name] = Foreign(estimator, name)
    return found


def _warn_of_idle_settings(kinds: Collection[str], settings: Settings) -> None:
    for unused in (name for name in MEMBERS if name not in kinds and settings[name].model_fields_set):
        warn(f"The {unused}.* settings have no effect, because {unused!r} is not among the members.")
    idle = [f"{name}.{key}" for name in MEMBERS if name in kinds for key in settings[name].idle_keys()]
    if all(kind_of(name).takes == "table" for name in kinds):
        idle += settings[""].model_fields_set & {"scale"}
    if idle:
        warn(f"The setting {quoted(idle)} has no effect beside the others.")
