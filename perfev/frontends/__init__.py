"""The command line (``cli``) and the magics (``ipython``), over the commands that they share.

- Both parse their options with ``parsing``, and pick default events with ``event_choice``.
- ``perfev stat`` and ``%perfstat`` open ``counting``, add ``time_events``, and show a ``stat_table`` of ``means``
  and ``derived`` figures.
- ``perfev record`` and ``%%perfrecord`` open ``sampling``. ``perfev report`` and ``%%perfrecord`` show ``hotspots``,
  with the notes of ``tally`` and ``stack_quality``.
"""
