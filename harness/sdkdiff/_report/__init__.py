"""Showing a run: in the terminal, and as Markdown, HTML, CSV and JUnit files."""
