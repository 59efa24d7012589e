"""The manual's pages, and a runner for their examples."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.support.paths import REPOSITORY_ROOT

MANUAL_PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
]
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*) ?([^\n]*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
# These install, build or measure. `.ci/run` and test_docker.py cover those that can be run.
SKIPPED_PROGRAMS = {".", "docker", "make", "pip", "python", "python3"}
# The output with which each long-running command signals that it is ready.
READY_PATTERNS = {"serve": r"Serving on (\S+)", "demo": r"Open http://(\S+)", "worker": r"Working"}


@dataclass(frozen=True)
class CodeExample:
    """A fenced code block. A `note` of `file=NAME` or `append=NAME` saves its text to a file."""

    section: str
    language: str
    note: str
    text: str

    def list_lines(self):
        return self.text.replace("\\\n", " ").splitlines()


def read_page(page):
    return (REPOSITORY_ROOT / "docs" / page).read_text(encoding="utf-8")


def strip_code_blocks(text):
    return CODE_BLOCK_PATTERN.sub("", text)


def iter_examples(page):
    text = read_page(page)
    for match in CODE_BLOCK_PATTERN.finditer(text):
        sections = re.findall(r"^##? (.*)", strip_code_blocks(text[: match.start()]), re.MULTILINE)
        yield CodeExample(sections[-1], match[1], match[2], textwrap.dedent(match[3]))


class ExampleRunner(ExitStack):
    """Runs examples, in-process to avoid start-up time. Closing it stops any servers it started."""

    def __init__(self, jitai, monkeypatch):
        super().__init__()
        self.jitai, self.monkeypatch = jitai, monkeypatch
        self.substitutions, self.added_options, self.variables, self.address = {}, {}, {}, None
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run_page(self, page, skipping=()):
        """Run the examples of `page`, except those in the sections named in `skipping`."""
        for example in iter_examples(page):
            mode, _, name = example.note.partition("=")
            if example.section in skipping:
                continue
            if name:
                with Path(name).open({"file": "w", "append": "a"}[mode], encoding="utf-8") as file:
                    file.write(example.text)
            elif example.language == "python":
                exec(compile(example.text, page, "exec"), self.variables)
            elif example.language == "sh":
                for line in example.list_lines():
                    self.run_line(line)

    def run_line(self, line):
        """Run one shell `line`, and return its standard output."""
        for placeholder, replacement in self.substitutions.items():
            line = line.replace(placeholder, replacement)
        assert "://" not in re.sub(r"sqlite:///|postgresql://jitai@/|http://127.0.0.1:", "", line)
        line = re.sub(r"\$\((.*?)\)", lambda inner: self.run_line(inner[1]).strip(), line)
        return self._run_command(
            [os.path.expandvars(argument) for argument in shlex.split(line, comments=True)]
        )

    def _run_command(self, arguments):
        match arguments:
            case ["cd", directory]:
                self.monkeypatch.chdir(directory)
            case ["export", setting]:
                self.monkeypatch.setenv(*setting.split("=", 1))
            case [setting, *command] if "=" in setting:
                with self.monkeypatch.context() as patch:
                    patch.setenv(*setting.split("=", 1))
                    return self._run_command(command)
            case ["jitai", command, *options] if command in READY_PATTERNS:
                self._start_process(command, options)
            case ["jitai", command, *options]:
                result = self.jitai(command, *options, *self.added_options.get(command, ()))
                assert result.status == 0, f"{shlex.join(arguments)}\n{result.err}"
                return result.out
            case ["curl" | "openssl", *_]:
                assert arguments[0] != "curl" or any(
                    f"//{self.address}/" in argument for argument in arguments
                )
                return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
            case [program, *_]:
                assert program in SKIPPED_PROGRAMS, (
                    f"The example runner does not support {program}."
                )
        return ""

    def _start_process(self, command, options):
        port_options = [] if command == "worker" else ["--port", "0"]
        arguments = [sys.executable, "-m", "jitai", command, *options, *port_options]
        process = self.enter_context(subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True))
        self.callback(process.terminate)
        ready = next(
            filter(None, (re.search(READY_PATTERNS[command], line) for line in process.stdout)),
            None,
        )
        assert ready, f"jitai {command} didn't start."
        if port_options:
            self.address = self.substitutions["127.0.0.1:8000"] = ready[1]
