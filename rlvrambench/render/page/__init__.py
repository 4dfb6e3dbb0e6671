"""The board as one web page, which works offline and reads without JavaScript. `render.site` fills its templates."""
