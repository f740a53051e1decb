"""The MXP wire, which the endpoint and the tool share: frames, payloads, addresses and a client."""
