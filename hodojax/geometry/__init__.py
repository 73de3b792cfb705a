"""The space, flat or curved, in which a matrix of distances lives."""
