"""What a reduction may ask of its groups, on any platform. All of it can be differentiated."""
