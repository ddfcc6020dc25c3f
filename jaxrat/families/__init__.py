"""What the methods of a family share: their options, their networks and their presets."""
