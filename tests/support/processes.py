"""Processes that are not the test's own children."""

from pathlib import Path


def is_alive(pid_file):
    stat = Path(f"/proc/{int(pid_file.read_text())}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
