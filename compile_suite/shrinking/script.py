"""A failing listing as a short script, with its inputs in it or in files beside it. No torch."""

from __future__ import annotations

import glob
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compile_suite.files.generated import remove_generated, write_generated
from compile_suite.model import Origin
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import WIDTH, Script, WrittenListing, one_line, script_for
from compile_suite.shrinking.listing import Sizes
from compile_suite.shrinking.trials import Trial

MOST_LINES = 60
_LINES_OF_EXPORT = 30  # that a script carries in place of a call of torch.compile
_CARRIES_DATA = "its inputs are tensors from the program that it was shrunk from"


def write_script(
    path: Path, trial: Trial, origin: Origin, most_lines: float = MOST_LINES, carries_data: bool = False
) -> Script:
    inputs: Sequence[list[str] | None] = trial.prepared.written
    exporting = _LINES_OF_EXPORT * bool(trial.result.stage)
    if (script := _script(trial, origin, inputs, carries_data)).text.count("\n") > most_lines + exporting:
        script = _script(trial, origin, inputs := [None] * len(inputs), carries_data)
    remove_script(path)
    for number, (call, written) in enumerate(zip(trial.listing.calls, inputs, strict=True), 1):
        if written is None:
            write_generated(path.with_suffix(f".{number}.pt"), call.files[0].read_bytes())
    write_generated(path, script.text)
    return script


def inputs_beside(script: Path) -> list[Path]:
    return sorted(script.parent.glob(f"{glob.escape(script.stem)}.*.pt"))


def remove_script(path: Path) -> None:
    """With its inputs, its facts and its report. What was edited stays."""
    remove_generated(path, path.with_suffix(".md"), path.with_suffix(".json"), *inputs_beside(path))


def _script(trial: Trial, origin: Origin, inputs: Sequence[list[str] | None], carries_data: bool) -> Script:
    listing, result = trial.listing, trial.result
    origin = replace(origin, outputs=result.origin.get("outputs", {}), draw_seed=result.origin.get("draw_seed"))
    focus = Focus(trial.difference, replace(origin, dropped=[]), trial.variation, result.device, listing.inputs)
    places = [one_line(f"{os.path.basename(it.line.file)}:{it.line.number}") if it.line else "" for it in listing.steps]
    written = WrittenListing(
        run=[*_calls(trial, focus, inputs)],
        definitions=[*listing.definitions(), "\n".join(listing.function(places))],
        notes=[_CARRIES_DATA] * carries_data,
        imports=listing.imports(),
        settings=listing.settings,
        keywords=_declaration(trial) if result.stage else listing.all_keywords(),
        draws=trial.prepared.draws,
    )
    return script_for(result, focus, written)


def _declaration(trial: Trial) -> dict[str, str]:
    """The dimensions that ``Exported`` made dynamic, as a keyword of export's."""
    listing, shapes = trial.listing, []
    for name in listing.inputs:
        marked = listing.symbolic.get(name, ()) if listing.sizes is Sizes.MARKED else ()
        marked = (*range(len(trial.prepared.forms[name].shape or ())),) if listing.sizes is Sizes.DYNAMIC else marked
        hints = dict.fromkeys(trial.prepared.varying[name], "DYNAMIC") | dict.fromkeys(marked, "AUTO")
        dims = ", ".join(f"{axis}: torch.export.Dim.{hint}" for axis, hint in sorted(hints.items()))
        shapes.append(f"{{{dims}}}" if dims and name not in listing.held else "None")
    return {"dynamic_shapes": f"({', '.join(shapes)},)"} if {*shapes} - {"None"} else {}


def _calls(trial: Trial, focus: Focus, inputs: Sequence[list[str] | None]) -> Iterator[str]:
    listing, names = trial.listing, ", ".join(trial.listing.inputs)
    yield from ["torch.manual_seed(0)"] * trial.prepared.draws
    for number, call in enumerate(listing.calls[: focus.point.call or None], 1):
        held = listing.held if number > 1 else ()
        unpacked = ", ".join("_" if name in held else name for name in listing.inputs) + "," * (
            len(listing.inputs) == 1
        )
        loading = [f'{unpacked} = torch.load(pathlib.Path(__file__).with_suffix(".{number}.pt")).values()']
        written = inputs[number - 1]
        for line in loading if written is None else (it for it in written if it.partition(" = ")[0] not in held):
            wraps = "torch.tensor(" in line  # so it can be broken inside its brackets
            yield from textwrap.wrap(line, WIDTH, subsequent_indent="    ", break_long_words=False) if wraps else [line]
        yield from [] if trial.result.stage else listing.marks()
        yield from listing.holding() if number == 1 else []
        raises = trial.prepared.errors[number - 1]
        yield from focus.written_out(number, f"function({names})", call.blocks, raises, listing.backward)
    yield from [] if focus.point.call else ['return "returns"']
