// Constants shared with the Python package, written by burstsharp/training/phone/export.py.
export { default as CONSTANTS } from "../../src/burstsharp/models/phone/constants.json";
