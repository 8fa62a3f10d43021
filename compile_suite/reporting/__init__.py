"""Results for people: terminal, HTML, Markdown and diff. No torch, and no subprocesses."""
