"""A working-set proximal Newton method for any smooth loss, shared by MCP, SCAD and SLOPE."""
