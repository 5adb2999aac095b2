"""From prompts to generations, cycles and pairs."""
