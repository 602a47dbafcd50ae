"""White-box attacks on selected bands. docs/attacks.md describes them."""
