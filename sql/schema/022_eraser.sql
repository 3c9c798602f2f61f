-- The level of those who answer erasure requests. Like the others, it is USAGE on this type.
CREATE DOMAIN retention._level_eraser AS boolean;
