"""One panel and one puzzle for each lesson."""
