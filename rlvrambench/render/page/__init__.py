"""The board as one web page, which works offline and reads without JavaScript, and as one picture.

- `writing`: `page_text` and `picture_text`, which fill `templates/` and put `styles/` and `scripts/` inside the page.
- `views`: a table for the overall result, each suite and each track. `columns`: what those tables hold.
- `headline`: who leads, and how sure that is. `profiles`: what each entry is. `terms`: the words that are explained.
- `peaks`: predicted and measured peaks, packed for the script that plots them.
"""
