"""The panel: sliders and settings, wired to `blame` and `enclose` of any function."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Unpack

import ipywidgets

import precisionlab as pl
from precisionlab.controls.keywords import Keywords
from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import takes_fields
from precisionlab.course.explorer import words
from precisionlab.course.explorer.custom_formats import is_custom
from precisionlab.course.explorer.experiment import Experiment
from precisionlab.course.explorer.formula import Formula, Line
from precisionlab.course.explorer.knobs import Knobs
from precisionlab.course.explorer.plot import OutputPlot, RangePlot, RunsPlot
from precisionlab.course.explorer.ranges import Range, spelt
from precisionlab.course.explorer.survey import Survey, survey
from precisionlab.course.kit import markup
from precisionlab.course.kit.controls import column, dropdown, reveal, row, slider, switch, toggles
from precisionlab.course.kit.panel import Panel
from precisionlab.course.kit.products import key_for
from precisionlab.course.kit.views import Picture, Readout
from precisionlab.frameworks import is_pytorch
from precisionlab.messages import choose
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.report.report import Report

ERROR, BRACKET = VIEWS = ("Error", "Bracket")
_MOST_UNASKED_WORK = 2**20  # entries; the proofs for a larger function wait until they are asked for
_SPARE_LINES = 7  # beside a function's text, for the flags that come and go as a slider moves


@takes_fields
class Explorer(Panel, public_name="explore"):
    """A panel for your own function: change the arithmetic, and watch its error and the lines that cause it.

    Its `.report` is that of `pl.blame` for the settings and the sliders on display, and can be saved.
    **A bound is proved at a slider's stops, and not between them.**

    Args:
        function: A JAX function, a PyTorch module, or a function of tensors. Bind
            its keywords with `functools.partial`.
        args: Its arguments, which may be any pytrees, apart from those that have a slider.
        sliders: For parameters of a JAX function, by name: the two ends of a range of real numbers, or a
            `range` of whole ones. A slider opens on its parameter's default, or else in the middle.
        view: What it opens on: "Error", or "Bracket" for the runs rounded down and up.
        sums, native: As for `pl.blame`.
        settings: What it opens on. Any field of `pl.Settings`, as a keyword, goes on top.

    >>> panel = pl.widgets.explore(lambda x: (x + 256) - 256, 0.5, fmt="bf16")
    >>> panel.report.error
    1.0
    >>> panel = pl.widgets.explore(lambda x: (x + 256) - 256, sliders={"x": (1e-8, 1)})
    >>> print(panel.restore({"x": 0.001}))
    At x = 0.001, the result is 0.00100708008. Relative error against float64: 0.0071...
    """

    def __init__(
        self,
        function: Callable[..., object],
        *args: object,
        sliders: Mapping[str, tuple[float, float] | range] | None = None,
        view: Literal["Error", "Bracket"] = "Error",
        sums: Sums = "device",
        native: Iterable[str] = (),
        settings: pl.Settings | None = None,
        **fields: Unpack[Keywords],
    ) -> None:
        # Refuse a bad request here, where the traceback shows.
        pl.blame(function, sums=sums, native=native, settings=pl.Settings())
        opening_view = choose("view", view, VIEWS)
        self._uses_pytorch = any(map(is_pytorch, (function, *args)))
        if self._uses_pytorch:
            if sliders or opening_view == BRACKET:
                raise TypeError(
                    "Sliders and the Bracket view need a JAX function, as pl.enclose does. "
                    "Leave them out and pass every argument, or write the formula with jax.numpy."
                )
            if "registry" not in fields and resolve(settings, fields).registry == pl.Registry():
                fields["registry"] = pl.pytorch.registry()
        formula = Formula(function, args, {} if sliders is None else sliders)
        super().__init__(settings, fields)
        self._ranges = formula.ranges
        self._survey = Survey() if self._uses_pytorch else survey(formula)
        self._experiment = Experiment(formula, sums, native, self._survey.has_products)
        self._blame = self._experiment.report
        if self._uses_pytorch:
            self._blame = functools.lru_cache(maxsize=8)(
                functools.partial(_in_pytorch, formula, sums, native)
            )
        self.report: Report | None = None
        self.pinned: Report | None = None
        self._pinned_at = self.settings, formula.opening

        self._knobs = Knobs(self, self._survey, self._uses_pytorch)
        self.sliders = {name: _slider(each) for name, each in self._ranges.items()}
        self.along = dropdown(
            "Plot along", list(self._ranges) or [""], tip="The slider on the picture's axis"
        )
        self.view = toggles("View", VIEWS, opening_view).add_class("pl-tabs")
        self.pin = switch("Pin", "Keep this result in the picture, to compare with the next")
        if self._ranges:
            self.picture = Picture(
                RangePlot(), "The error at each stop of the slider, under its proved bound."
            )
        else:
            self.picture = Picture(
                OutputPlot(height=280), "The error of each value that the function returns."
            )
        self.runs = Picture(RunsPlot(), "The results rounded down and up, beside the proved bracket.")
        self.lines = Readout(lines=6)
        self._most_lines = 0
        self.plan = Readout(lines=5).add_class("pl-current").add_class("pl-plan")
        self.arrange(*self._layout())

    def _layout(self) -> list[ipywidgets.Widget]:
        chooser = [self.along] if len(self._ranges) > 1 else []
        left = column(*chooser, self._knobs.tabs, self._knobs.groups, row(self.pin), width=304)
        right = column(self.picture) if self._uses_pytorch else column(self.view, self.picture, self.runs)
        # The words come below the picture, which then holds still however long they are.
        self.status.keep_room(2 if self._uses_pytorch else 4)
        reveal(self.plan, self._survey.has_products)
        return [
            *self.sliders.values(),
            *self._knobs.sliders,
            row(left, right),
            self.status,
            self.lines,
            self.plan,
        ]

    def _report(self, outcome: str, message: markup.Html) -> None:
        self.pin.disabled = self._is_stale and not self.pinned
        super()._report(outcome, message)

    def draw(self) -> markup.Html:
        self._knobs.reveal()
        reveal(self.picture, self.view.value == ERROR)
        reveal(self.runs, self.view.value == BRACKET)
        self._show_plan()
        if not self.pin.value:
            self.pinned = None
            self._pinned_state = None
        try:
            return self._draw_results({name: control.value for name, control in self.sliders.items()})
        except NotImplementedError as error:  # it names its remedy, so it is a refusal and no fault
            raise ValueError(str(error)) from error
        except TypeError as error:
            reals = [name for name, each in self._ranges.items() if not each.is_whole]
            if not (reals and "integer" in str(error).lower()):
                raise
            raise ValueError(
                "The function seems to need a whole number, and a slider between two ends gives real ones. "
                f"Give it the like of {reals[0]!r}: range(1, 9). JAX said: {str(error).splitlines()[0]}"
            ) from error

    def _show_plan(self) -> None:
        if is_custom(self.settings.fmt):
            self.plan.show("")
        elif self._survey.has_products:
            framework = self.settings.framework or ("torch" if self._uses_pytorch else "jax")
            self.plan.show(
                markup.muted("For a large product with no precision of its own:"),
                pl.explain(settings=self.settings, framework=framework),
            )

    def _draw_results(self, point: dict[str, float]) -> markup.Html:
        self.report = report = self._blame(self.settings, tuple(point.items()))
        if self.pin.value and not self.pinned:
            self.pinned = report
            self._pinned_at = self.settings, point
            self._pinned_state = self._state()
        self._show_source(report)
        is_large = not point and self._survey.work > _MOST_UNASKED_WORK
        if self._uses_pytorch or (is_large and self.view.value == ERROR):
            self.picture.show(report, self.pinned)
            offer = markup.muted("float64 is unchecked. Choose Bracket to put it to the proof.")
            finding = markup.lines(markup.value("headline", report.headline), offer if is_large else "")
        else:
            finding = self._draw_proofs(report, point)
        notes = []
        if self.pinned:
            error = markup.value("pinned", f"{self.pinned.error:.2g}")
            notes.append(markup.join("Pinned: ", error, " against float64. "))
        if is_custom(fmt := self.settings.fmt):
            notes.append(
                markup.muted(f"{fmt} has no dtype: each operation runs in float64, and is then rounded.")
            )
        return markup.lines(finding, markup.join(*notes))

    def _question(
        self, settings: pl.Settings, point: dict[str, float]
    ) -> tuple[pl.Settings, pl.Format, Line]:
        """What the experiment needs for a picture through this point."""
        along = self.along.value if point else None
        line = Line(along, tuple((name, x) for name, x in point.items() if name != along))
        return settings, self._knobs.fmt(settings), line

    def _draw_proofs(self, report: Report, point: dict[str, float]) -> markup.Html:
        along = self._ranges.get(self.along.value)
        index = self.sliders[along.name].index if along else 0
        question = self._question(self.settings, point)
        errors = self._experiment.errors(*question)
        here = errors.row(index, report)
        if self.view.value == BRACKET:
            runs = self._experiment.runs(*question)
            self.runs.show(along, runs, index)
            return markup.lines(words.of_runs(runs, index, point), words.of_shares(here, report))
        if along:
            pinned = self._experiment.errors(*self._question(*self._pinned_at)) if self.pinned else None
            self.picture.show(along, errors, index, here, pinned)
        else:
            self.picture.show(report, self.pinned, here.is_in_doubt[0] and not here.finest.is_refused)
        return words.of_error(here, report, point)

    def _show_source(self, report: Report) -> None:
        self.lines.show(markup.Html(report.annotated_source))
        if self._ranges:  # its room never shrinks, so that the page holds still during a drag
            length = min(sum(len(listing.lines) for listing in report.listings), 25)
            self._most_lines = max(self._most_lines, length + _SPARE_LINES)
            self.lines.keep_room(self._most_lines)


def _slider(along: Range) -> ipywidgets.SelectionSlider:
    stops = {spelt(stop): stop for stop in along.stops}
    return slider(along.name, stops, along.opening, f"The argument {along.name}").add_class("pl-range")


def _in_pytorch(
    formula: Formula, sums: Sums, native: Iterable[str], settings: pl.Settings, _: object
) -> Report:
    from precisionlab.pytorch.blaming import leaving_no_trace

    blame = pl.pytorch.blame(
        formula.function,
        sums=sums,
        native=native,
        key=key_for(settings),
        progress=False,
        settings=settings,
        registry=settings.registry,
    )
    with leaving_no_trace(formula.function, *formula.args):
        return blame(*formula.args)
