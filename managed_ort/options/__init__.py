"""Settings as frozen, validated, picklable data, with no native life of their own."""
