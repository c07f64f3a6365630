"""Runs the Python examples of the README and docs/, and parses their command lines.

In a Python example, a comment that ends in `→ 1, 2.5` states the value of the expression on its line.
"""

import ast
import re
import shlex
from contextlib import chdir, suppress
from pathlib import Path

import click
import numpy as np
import pytest

from tagspark.cli.app import app
from tagspark.config import Settings, read_overrides
from tagspark.spark.properties import split_options

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
UNRUNNABLE_EXAMPLES = {"BashOperator(": "needs an Airflow installation"}
"""The reason why an example cannot run, by a substring of it."""

CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# From a line start, a prompt, a cron schedule or an opening quote, up to a redirection or comment.
COMMAND = re.compile(r"""(?:^\s*|\$ |\*  |=")(?:[\w./]*/)?(tagspark|submit\.sh) ((?:(?!\s[#>|&]|",$).)+)""")


def find_code_blocks():
    return [(page, *match) for page, text in PAGES.items() for match in CODE_BLOCK.findall(text)]


def find_commands():
    """Yield (program, arguments, is_inline) for each command in a code block or an inline code span."""
    lines = [
        (line, False) for *_, code in find_code_blocks() for line in code.replace("\\\n", "").splitlines()
    ]
    for text in PAGES.values():
        lines += [
            (" ".join(span.split()), True) for span in re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", text))
        ]
    for line, is_inline in lines:
        # A synopsis has JOB in place of a job's name.
        if (match := COMMAND.search(line)) and "JOB" not in line:
            yield pytest.param(*match.groups(), is_inline, id=match[0].strip())


EXAMPLES = [(page, code) for page, language, code in find_code_blocks() if language == "python"]
RUNNABLE_EXAMPLES = [
    pytest.param(code, id=page)
    for page, code in EXAMPLES
    if not any(text in code for text in UNRUNNABLE_EXAMPLES)
]


@pytest.fixture(scope="module")
def demo_output(spark, cli, tmp_path_factory):
    """Run the demo in a temporary directory, which is then current for both Python and the JVM."""
    directory = tmp_path_factory.mktemp("docs")
    hadoop = spark._jvm.org.apache.hadoop.fs
    filesystem = hadoop.FileSystem.get(spark._jsc.hadoopConfiguration())
    previous_directory = filesystem.getWorkingDirectory()
    filesystem.setWorkingDirectory(hadoop.Path(directory.as_uri()))
    try:
        with chdir(directory):
            result = cli("demo")
            assert result.exit_code == 0, result.stderr
            yield result.stdout
    finally:
        filesystem.setWorkingDirectory(previous_directory)


def run_example(code, namespace):
    """Execute `code`, and compare each stated value with the actual one, rounded to as many decimals."""
    lines, checked_count = code.splitlines(), 0
    for statement in ast.parse(code).body:
        if match := re.search(r"#.*→ (.+)", lines[statement.end_lineno - 1]):
            values = np.ravel(eval(ast.unparse(statement), namespace))
            expected = match[1].split(", ")
            decimal_counts = [len(text.partition(".")[2]) for text in expected]
            assert [
                f"{value:.{count}f}" for value, count in zip(values, decimal_counts, strict=True)
            ] == expected
            checked_count += 1
        else:
            exec(ast.unparse(statement), namespace)
    assert checked_count == code.count("→")


def parse_command(program, arguments):
    """Parse a command line and validate its `--set` values, without running it."""
    words = shlex.split(arguments)
    if program == "submit.sh":
        _, words = split_options([word for word in words if word != "--pack-dependencies"])
    command = app
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(click.Context(command), words)
    with suppress(click.exceptions.Exit):  # from --help and --version
        context = command.make_context("tagspark", words)
        Settings().with_overrides(read_overrides(None, context.params.get("assignments", ())))


def parse_suggestions(lines):
    rows = (line.split(maxsplit=2) for line in lines)
    return {tag: (float(score), reason) for tag, score, reason in rows}


@pytest.mark.parametrize("code", RUNNABLE_EXAMPLES)
def test_python_example_runs(spark, demo_output, code):
    run_example(code, {"spark": spark})


def test_the_demo_prints_the_suggestions_in_the_readme(demo_output):
    [transcript] = [
        code for page, _, code in find_code_blocks() if page == "README.md" and code.startswith("$ ")
    ]
    expected_command, *expected_lines = transcript.splitlines()
    actual_transcript, serve_hint = demo_output[demo_output.rindex("$ tagspark") :].split("\n\n")
    assert serve_hint.endswith(f" serve --work {Path.cwd()}/tagspark-demo\n")
    actual_command, *actual_lines = actual_transcript.splitlines()
    assert actual_command.replace(f"{Path.cwd()}/", "") == expected_command
    # The trained ranker depends slightly on the CPU's floating-point instructions.
    assert parse_suggestions(actual_lines) == {
        tag: (pytest.approx(score, abs=0.05), reason)
        for tag, (score, reason) in parse_suggestions(expected_lines).items()
    }


@pytest.mark.parametrize(("program", "arguments", "is_inline"), list(find_commands()))
def test_command_parses(program, arguments, is_inline):
    try:
        parse_command(program, arguments)
    except click.MissingParameter, click.exceptions.NoArgsIsHelpError:
        assert is_inline, "only a mention in prose may omit a required argument"


def test_each_unrunnable_entry_matches_one_example():
    for text in UNRUNNABLE_EXAMPLES:
        assert sum(text in code for _, code in EXAMPLES) == 1


def test_the_checks_reject_wrong_examples():
    with pytest.raises(AssertionError):
        run_example("1 / 3  # → 0.34", {})
    with pytest.raises(click.NoSuchOption):
        parse_command("submit.sh", "--master local build --work work --unknown")
