"""The reconstruction methods: records that compose the stages of `estimation` and the networks."""
