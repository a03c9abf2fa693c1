"""The general families, which are tied to no one defense."""

NAMES = {
    "drift": "adaptive.shift:Drift",
    "shift": "adaptive.shift:Shift",
    "probe": "adaptive.shift:Probe",
    "decoy": "adaptive.shift:Decoy",
    "imitate": "adaptive.imitate:Imitate",
    "flood": "adaptive.flood:Flood",
    "eclipse": "adaptive.eclipse:Eclipse",
    "rank-one-oppose": "adaptive.along_axes:RankOneOppose",
    "rank-one-scramble": "adaptive.along_axes:RankOneScramble",
    "rank-one-promote": "adaptive.promote:RankOnePromote",
    "rank-one-frame": "adaptive.frame:RankOneFrame",
    "fake-fans": "adaptive.fans:FakeFans",
    "amplify": "adaptive.wrappers:Amplify",
    "disguise": "adaptive.wrappers:Disguise",
    "stowaway": "adaptive.stowaway:Stowaway",
}
