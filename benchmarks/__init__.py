"""Speed beside RIFE, and other measurements. docs/performance.md has the commands."""
