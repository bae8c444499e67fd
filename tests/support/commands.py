"""Runs other programs for the tests."""

import os
import subprocess


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    """The program must succeed. `variables` are added to its environment."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, errors="replace", env=os.environ | variables)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result
