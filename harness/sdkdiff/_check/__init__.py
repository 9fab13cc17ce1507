"""The one thing that every command needs: run this case on this toolchain, and judge it."""
