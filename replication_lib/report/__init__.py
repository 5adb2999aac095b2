"""What a reader sees besides figures: computed sentences, marked text and the HTML pages."""
