"""Every formula in the kernel's tables, against the grammar that perf evaluates them with."""

import ctypes
import json
import math
import random
import subprocess
from pathlib import Path

import pytest

from perfev.metrics import arithmetic, syntax

from support import needs
from support.vendors import KERNEL_SOURCE, KERNEL_TABLES

pytestmark = needs("kernel_source", "program:bison", "program:flex", "program:cc")

ValueOf = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)


def build_perfs_parser(folder):
    """Only the grammar and the lexer are perf's. perfs_parser.h stands in for all that they include."""
    source = KERNEL_SOURCE / "tools/perf/util"
    for header in "expr.h", "util/debug.h", "linux/compiler.h":
        (folder / header).parent.mkdir(exist_ok=True)
        (folder / header).touch()
    compiler = ["cc", "-w", "-shared", "-fPIC", "-I.", "-include", Path(__file__).with_name("perfs_parser.h")]
    for argv in (
        ["bison", "-d", "-p", "expr_", "-o", "expr-bison.c", source / "expr.y"],
        ["flex", "-o", "expr-flex.c", source / "expr.l"],
        [*compiler, "expr-bison.c", "expr-flex.c", "-o", "expr.so"],
    ):
        subprocess.run(argv, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "expr.so"))


def perfs_value(parser, text, value_of):
    callback = ValueOf(lambda name: value_of(name.decode().replace("@", "/")))
    scanner, result, context = ctypes.c_void_p(), ctypes.c_double(), ctypes.create_string_buffer(64)
    ctypes.c_void_p.in_dll(parser, "value_of").value = ctypes.cast(callback, ctypes.c_void_p).value
    parser.expr_lex_init_extra(context, ctypes.byref(scanner))
    parser.expr__scan_string(text.encode(), scanner)
    assert parser.expr_parse(ctypes.byref(result), context, False, scanner) == 0
    parser.expr_lex_destroy(scanner)
    return result.value


def with_questions_as_names(tree):
    if isinstance(tree, syntax.Question):
        return syntax.Name(tree.about or tree.kind)
    if isinstance(tree, syntax.Chain):
        steps = tuple((operator, with_questions_as_names(operand)) for operator, operand in tree.steps)
        return syntax.Chain(with_questions_as_names(tree.first), steps)
    return syntax.Choice(*map(with_questions_as_names, tree)) if isinstance(tree, syntax.Choice) else tree


def formulas():
    tables = [path for each in ("x86", "arm64", "powerpc") for path in (KERNEL_TABLES / each).rglob("*metrics.json")]
    entries = [entry for path in tables for entry in json.loads(path.read_text())]
    texts = {entry[key] for entry in entries for key in ("MetricExpr", "MetricThreshold") if key in entry}
    return sorted(text.replace("?", "0") for text in texts)


def test_every_formula_has_the_value_that_perf_gives_it(tmp_path):
    parser, generator, known = build_perfs_parser(tmp_path), random.Random(0), {}

    def value_of(name):
        """Counts are near 1, where the thresholds are. The answers about the machine are as often 0 as not."""
        is_question = name.startswith(("#", "0x"))
        return known.setdefault(name.lower(), generator.choice([0.0, 1.0]) if is_question else generator.random())

    compared = 0
    for text in formulas():
        known.clear()
        expected = perfs_value(parser, text, value_of)
        found = arithmetic.evaluate(with_questions_as_names(syntax.parse(text)), value_of)
        if isinstance(found, arithmetic.Unknown):
            # perf's max() can turn the NaN of a division by 0 into a number, and its d_ratio() gives 0.
            assert math.isnan(expected) or "max(" in text or "d_ratio" in text, text
        else:
            assert found == pytest.approx(expected), text
            compared += 1
    assert compared > 2000
