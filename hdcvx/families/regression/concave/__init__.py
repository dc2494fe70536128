"""MCP and SCAD."""
