# The UAV radar network. A scenario file needs only the keys that it changes.
# "paper" marks the published values; the others are ours. Positions are in the units of the paper's drawn grid.
format: 1

gain_exponent: 1     # gain grows as elements ** gain_exponent: 1 is physical, 0.25 gives the paper's beam choices
fluctuation: null    # null for a steady echo, swerling1 or swerling3

array:
  elements: 50       # paper
  bits: 3            # paper
  spacing_mm: 8
  fewest_elements: 3
  longest_repeat: 16
  design_ghz: 9.4    # beam widths are stated at this frequency
  unit_gain_elements: 41

radar:
  transmit_ghz: [9.0, 9.8]     # paper
  forward_ghz: [10.2, 11.0]    # paper
  width_deg: [5, 70]           # paper
  bandwidth_mhz: 200           # swarm 1 takes the lower half, swarm 2 the upper
  echo_db: 17                  # over noise, path losses included
  forwarding_gain_db: 20
  least_overlap: 0.01          # the share of a jammer's power that leaks into a clear band

target:
  y: 4                         # paper
  cells_x: [2, 4, 6, 8, 10]    # paper; the swarms aim at one of these
  path_x: [2, 4, 6, 8, 10, 8, 6, 6, 4, 2]    # one entry a step
  scatterer_offsets: [-1.2, -0.6, 0, 0.6, 1.2]
  scatterer_strengths: [1, 1, 1.2, 1, 1]

jammer1:                       # rides on the target and jams the transmit band
  behaviour: script            # script, hop, sweep or follow
  script_ghz: [9.4, 9.0, 9.8, 9.2, 9.4, 9.6, 9.0, 9.4, 9.8, 9.2]
  channels_ghz: [9.0, 9.2, 9.4, 9.6, 9.8]    # for hop and sweep, and all that the worst jammer may use
  delay: 1                     # for follow, in steps
  seen_after: 0                # how many steps late the radar learns its frequency, or never
  power_db: 25
  bandwidth_mhz: 400

jammer2:                       # stands still, scans its beam over the relay's track and jams the forwarding band
  behaviour: script
  script_ghz: [10.6, 11.0, 10.2, 10.6, 10.8, 10.4, 10.6, 10.2, 11.0, 10.8]
  channels_ghz: [10.2, 10.4, 10.6, 10.8, 11.0]
  delay: 1
  seen_after: 0
  power_db: 50
  bandwidth_mhz: 400
  position: [0, 0]
  scan_deg: [60, 83]           # paper; from the x axis, at the first and the last step
  beam_width_deg: 8
  sidelobe_gain: 0.001

relay:
  y: 18                        # paper
  start_x: 6
  motion: classes              # classes: each step draws how far the relay moves. cost: it chooses, and pays
  xi: [0.6, 0.95]              # paper; at most one cell below the first, two below the second, else more
  cost: 0.02                   # for each cell moved, in units of the score
  limit: 2                     # most cells in one step, under `motion: cost`
  enforced: true               # a forbidden move ends at the nearest allowed cell; false lets it happen

ranging:
  swarms: [[4, 14], [8, 14]]
  log_floor: -8.2248           # paper
  success_information: 10      # a trial succeeds above this, unless it is given another threshold
localisation:
  swarms: [[6, 14], [6, 14]]
  log_floor: -5.2
  success_information: 1000
  ranging_width_deg: 50        # swarm 1 keeps this width; the action sets that of swarm 2
log_span: 14.4355              # paper
sir_reward:
  log_floor: -3.07
  log_span: 7.218

default_scan:                  # the baseline that knows nothing of the target; its relay stays at the start
  transmit_ghz: 9.4            # paper
  forward_ghz: 10.6            # paper
  ranging_width_deg: 50        # paper
  localisation_width_deg: 10   # paper

# Action sets: the relay's cells, and how many evenly spaced levels each radar setting has. The environment's `actions`
# picks one by its size; the first is the default. The six sizes are the paper's.
grids:
  - {relay_x: [2, 4, 6, 8, 10], transmit: 3, forward: 3, width: 5}           # 1125
  - {relay_x: [0, 2, 4, 6, 8, 10, 12], transmit: 4, forward: 4, width: 3}    # 1680
  - {relay_x: [0, 2, 4, 6, 8, 10, 12], transmit: 4, forward: 4, width: 5}    # 2800
  - {relay_x: [0, 2, 4, 6, 8, 10, 12], transmit: 5, forward: 5, width: 5}    # 4375
  - {relay_x: [0, 2, 4, 6, 8, 10, 12], transmit: 5, forward: 5, width: 7}    # 6125
  - {relay_x: [0, 2, 4, 6, 8, 10, 12], transmit: 7, forward: 7, width: 5}    # 8575
