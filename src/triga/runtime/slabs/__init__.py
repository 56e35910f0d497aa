"""How arrays are cut between several devices. Every kernel, fill and copy follows the cut.

cut        where arrays are cut
balance    each device's share, from measured speeds
anchors    finds the array that a loop walks along
fitting    cuts a piece further until it fits its device's memory
assign     spreads fills and copies over the slabs
timetable  which elements go from device to device between pieces, and when
crew       runs a timetable as command lists
relay      submits pieces on several devices as one future
"""
