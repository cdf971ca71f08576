"""Lesson 4: the build of a library chooses the kernel, and so the answer."""

from typing import Any

from precisionlab.controls.isa import ISAS, POLICIES
from precisionlab.controls.planner import explain
from precisionlab.controls.registry import XPU_FLAG, Registry
from precisionlab.controls.settings import Settings
from precisionlab.experiments.builds import BUILDS, BuildSurvey, survey_builds
from precisionlab.experiments.products import LENGTHS
from precisionlab.plots.builds import BuildPlot
from precisionlab.widgets import markup
from precisionlab.widgets.controls import row
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.registry_controls import xpu_flag
from precisionlab.widgets.views import Picture, Readout

_TF32_ALLOWED = Registry("mkldnn-flag").set(XPU_FLAG, True)
_KERNELS = {
    "matrix unit": "its own kernel, on the matrix unit",
    "own": "its own kernel, without a matrix unit",
    "generic": "the generic kernel",
}


def builds(settings: Settings | None = None, **fields: Any) -> "Builds":
    """Intel GPUs against builds of oneDNN: which kernel runs, and with what error."""
    return Builds(settings, fields)


class Builds(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"device": "xe3p", "registry": _TF32_ALLOWED})
        self.picture = Picture(BuildPlot(), "The kernel that each GPU gets from each build, and its error.")
        self.plan = Readout(lines=6)
        self.arrange(
            row(self.setting("isa", BUILDS), self.setting("device", map(str.lower, ISAS))),
            row(self.setting("isa_policy"), self.setting("max_isa")),
            xpu_flag(self, "Allow TF32"),
            self.status,
            self.picture,
            self.plan,
        )

    def draw(self) -> markup.Html:
        survey = survey_builds(self.settings)
        self.picture.show(survey)
        self.plan.show(survey.plan)
        return _finding(survey)


def _finding(survey: BuildSurvey) -> markup.Html:
    at = LENGTHS.index(64)
    is_generic = survey.chosen.kernel == "generic"
    other = (survey.own_error if is_generic else survey.generic_error)[at]
    return markup.lines(
        markup.join(
            f"Built for {survey.builds[survey.column]}, the library gives {survey.plan.device} ",
            markup.value("kernel", _KERNELS[survey.chosen.kernel]),
            f", in {survey.plan.operand_fmt}.",
        ),
        markup.join(
            f"At K = {LENGTHS[at]} the worst relative error is ",
            markup.value("error", f"{survey.error[at]:.1e}"),
            f". With {'its own' if is_generic else 'the generic'} kernel it would be ",
            markup.value("other", "the same" if other == survey.error[at] else f"{other:.1e}"),
            ".",
        ),
    )


def _judge(answer: Any) -> tuple[bool, str]:
    if not isinstance(answer, dict) or set(answer) - {"isa", "max_isa"}:
        return False, "Give a dict whose only keys are 'isa' and, if you need it, 'max_isa'."
    for policy in POLICIES:
        try:
            settings = Settings(registry=_TF32_ALLOWED, isa_policy=policy, **answer)
        except ValueError as error:
            return False, f"Under {policy}, the build is refused. {error}"
        fleet = ("xehpc", "xe2", "xe3", "xe3p")
        if left_out := [gpu for gpu in fleet if not explain(settings=settings, device=gpu).uses_matrix_unit]:
            return False, f"Under {policy}, the generic kernel runs on {', '.join(left_out)}."
    return True, "All four GPUs use their matrix units, under all three policies."


builds_puzzle = Puzzle(
    _judge,
    hint="The policies disagree about ALL, so do without it. One of them also asks for consent at run time.",
    solution='answer = {"isa": "XEHPC;XE2;XE3;XE3P", "max_isa": "XE3P"}',
    why="Names mean the same under every policy, and a ceiling at the newest ISA excludes nothing.",
)
