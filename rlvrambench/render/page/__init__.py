"""The board as one web page, which works offline and reads without JavaScript, and as one picture.

- `columns`: what the tables hold, and what their words mean.
- `views`: a table for the overall result, each suite and each track.
- `writing`: `page_text` and `picture_text`, which fill `templates/` and put `styles/` and `scripts/` inside the page.
"""
