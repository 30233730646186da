"""Passwords come from standard input, the environment or a prompt. A flag would show in the process list."""

from __future__ import annotations

import os
import sys

import click

from qcluster.cli.settings import SettingError


def read_password(user: str, variable: str, flag: str, *, from_stdin: bool, is_new: bool = False) -> str:
    if from_stdin:
        line = sys.stdin.buffer.readline()
        if b"\0" in line:
            raise SettingError(f"the password for {flag} is binary or UTF-16; send it as UTF-8")
        password = os.fsdecode(line).removeprefix("\ufeff").rstrip("\r\n")
        if not password:
            raise SettingError(f"{flag} found no password on standard input")
        return password
    if password := os.environ.get(variable, ""):
        return password
    if not sys.stdin.isatty():
        raise SettingError(f"no password for {user!r}, and no terminal to ask at; set {variable}, or use {flag}")
    question = f"{'New password' if is_new else 'Password'} for {user!r}"
    return str(click.prompt(question, hide_input=True, confirmation_prompt=is_new, err=True))
