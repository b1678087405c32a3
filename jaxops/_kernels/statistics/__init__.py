"""The mathematics of each statistic. Nothing here knows a kind of group or a platform."""
