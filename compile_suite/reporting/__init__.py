"""Results for people: terminal, HTML, Markdown, diff and repro scripts. No torch."""
