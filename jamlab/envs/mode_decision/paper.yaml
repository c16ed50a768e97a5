# The radar of the SAC-ADPER paper (its Tables 1 to 6). Copy this file to describe another.
format: 1
# In order of rising threat. Two steps in a row in the last state end the mission in failure.
states: [search, track while search, track and search, tracking, range resolution]
# One table per action. Row: the state now. Column: the next state.
transitions:
  RF noise:
    - [0.9, 0.1, 0, 0, 0]
    - [0.2, 0.4, 0.4, 0, 0]
    - [0, 0.25, 0.35, 0.4, 0]
    - [0, 0, 0.1, 0.1, 0.8]
    - [0, 0, 0, 0.2, 0.8]
  noise modulation:
    - [0.5, 0.5, 0, 0, 0]
    - [0.6, 0.3, 0.1, 0, 0]
    - [0, 0.25, 0.35, 0.4, 0]
    - [0, 0, 0.1, 0.1, 0.8]
    - [0, 0, 0, 0.2, 0.8]
  comb spectrum:
    - [0.5, 0.5, 0, 0, 0]
    - [0.4, 0.4, 0.2, 0, 0]
    - [0, 0.8, 0.1, 0.1, 0]
    - [0, 0, 0.1, 0.1, 0.8]
    - [0, 0, 0, 0.2, 0.8]
  deceptive:
    - [0.1, 0.9, 0, 0, 0]
    - [0.2, 0.2, 0.6, 0, 0]
    - [0, 0.1, 0.2, 0.7, 0]
    - [0, 0, 0.8, 0.1, 0.1]
    - [0, 0, 0, 0.5, 0.5]
  intelligent noise:
    - [0.1, 0.9, 0, 0, 0]
    - [0.2, 0.2, 0.6, 0, 0]
    - [0, 0.1, 0.2, 0.7, 0]
    - [0, 0, 0.2, 0.2, 0.6]
    - [0, 0, 0, 0.9, 0.1]
# One [low, high] range per state, for each parameter of a pulse description.
pulses:
  carrier (GHz): [[1, 4], [1, 4], [1, 4], [2, 8], [2, 8]]
  width (us): [[0.5, 20], [0.5, 20], [10, 30], [30, 50], [10, 30]]
  bandwidth (MHz): [[1, 10], [1, 10], [1, 50], [50, 100], [1, 50]]
  repetition (kHz): [[0.5, 5], [10, 20], [20, 50], [0.5, 100], [50, 100]]
  peak power (W): [[50, 100], [100, 300], [100, 300], [200, 500], [300, 800]]
