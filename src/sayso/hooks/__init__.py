"""Governing coding agents through their clients' hooks: Claude Code, Codex and Gemini CLI.

A client runs `relay` for each event. That passes the event to the `resident` guard, where `protocol`
translates it and a `session` puts it through the one pipeline. `installation` and `projects` set this up,
and `confinement` adds a boundary that the operating system enforces.
"""
